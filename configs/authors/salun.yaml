# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.SalUn
  init_args:
    epochs: 10
    lr: 0.013
