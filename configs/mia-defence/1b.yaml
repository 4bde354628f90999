# Target model 1b of the MIA-defence paper, with its splits and recipe.
data:
  class_path: vestige.datamodules.MuFac
  init_args:
    unseen_fraction: 0.2
    shadow_fraction: 0.4
    test_fraction: 0.08
    first_rows: 6015
    flip: false
    distort: false
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden: [512, 256, 128]
model:
  epochs: 60
  batch_size: 32
  optimizer: sgd
  lr: 0.0007
  momentum: 0.9
