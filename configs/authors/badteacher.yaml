# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.BadTeacher
  init_args:
    lr: 0.0001
    mask_classes: false
