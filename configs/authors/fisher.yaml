# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.Fisher
  init_args:
    alpha: 1.0e-06
