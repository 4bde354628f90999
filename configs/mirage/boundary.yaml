# What the Mirage paper's code runs as "Boundary". It is not the authors' algorithm of that name.
model:
  class_path: vestige.lightning_modules.MirageBoundary
