# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.ManifoldMixup
  init_args:
    epochs: 16
    lr: 2.0e-07
stop: false
