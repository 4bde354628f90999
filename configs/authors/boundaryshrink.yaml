# The authors' published settings, where Vestige's defaults differ.
model:
  class_path: vestige.lightning_modules.BoundaryShrink
  init_args:
    lr: 1.0e-05
    step: 0.1
    mask_classes: false
