# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.COLA
  init_args:
    epochs: 20
    lr: 0.0002
    align_factor: 0.025
