# Target model 1a of the MIA-defence paper, with its splits and recipe.
data:
  class_path: vestige.datamodules.CIFAR10
  init_args:
    unseen_fraction: 0.2
    shadow_fraction: 0.4
    test_fraction: 0.08
    mean: [0.5]
    std: [0.5]
    flip: false
    shift: 0
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden: [512, 256, 128]
model:
  epochs: 30
  batch_size: 32
  optimizer: sgd
  lr: 0.001
  momentum: 0.9
