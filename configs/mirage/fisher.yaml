# What the Mirage paper's code runs as "Fisher". It is not the authors' algorithm of that name.
model:
  class_path: vestige.lightning_modules.MirageFisher
