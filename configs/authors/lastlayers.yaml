# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.LastLayers
  init_args:
    epochs: 10
    lr: 0.01
