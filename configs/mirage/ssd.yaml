# What the Mirage paper's code runs as "SSD". It is not the authors' algorithm of that name.
model:
  class_path: vestige.lightning_modules.MirageSSD
