data:
  class_path: vestige.datamodules.Purchase100
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden: [256, 128]
model:
  epochs: 20
  batch_size: 128
  optimizer: adam
  lr: 0.001
