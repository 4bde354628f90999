# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.SSD
  init_args:
    alpha: 10.0
    dampening: 1.0
    batch_size: 64
    order: by_class
