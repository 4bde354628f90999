# SFTC as the MIA-defence paper runs it. Its rate depends on the model.
model:
  class_path: vestige.lightning_modules.SFTC
  init_args:
    epochs: 30
    batch_size: 32
    lr: 0.0001
    momentum: 0.9
    optimizer: sgd
    temperature: 4.0
    confusion: 0.0
    mask_classes: false
stop: false
