# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.SCRUB
  init_args:
    epochs: 3
    forget_epochs: 2
    lr: 0.0005
    forget_batch_size: 512
