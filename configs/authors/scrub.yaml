# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.SCRUB
  init_args:
    epochs: 3
    forget_epochs: 2
    lr: 0.0005
    gamma: 0.99
    alpha: 0.001
    batch_size: 256
    forget_batch_size: 512
