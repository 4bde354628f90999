# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.SVDProjection
  init_args:
    alpha_retain: 100.0
