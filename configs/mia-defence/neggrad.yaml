# NegGrad as the MIA-defence paper runs it. Its rate depends on the model.
model:
  class_path: vestige.lightning_modules.NegGrad
  init_args:
    epochs: 30
    batch_size: 32
    lr: 0.0001
    momentum: 0.9
stop: false
