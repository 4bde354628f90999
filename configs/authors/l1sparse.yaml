# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.L1Sparse
  init_args:
    epochs: 10
    lr: 0.01
    alpha: 0.0005
