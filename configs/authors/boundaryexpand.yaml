# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.BoundaryExpand
  init_args:
    lr: 1.0e-05
    epochs: 10
