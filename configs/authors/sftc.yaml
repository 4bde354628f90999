# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.SFTC
  init_args:
    epochs: 4
    confusion: 0.0
    lr: 0.0009
    mask_classes: false
