data:
  class_path: vestige.datamodules.Location30
  init_args:
    test_fraction: 0.4
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden: [256, 128]
model:
  epochs: 30
  batch_size: 64
  optimizer: adam
  lr: 0.001
