# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.DELETE
  init_args:
    epochs: 20
    lr: 0.0001
