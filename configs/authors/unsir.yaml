# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.UNSIR
  init_args:
    lr: 0.02
