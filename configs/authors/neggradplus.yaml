# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.NegGradPlus
  init_args:
    lr: 0.01
    beta: 0.95
    batch_size: 64
stop: false
