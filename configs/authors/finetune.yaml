# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.FineTune
  init_args:
    epochs: 10
    lr: 0.01
    momentum: 0.0
    weight_decay: 0.0
