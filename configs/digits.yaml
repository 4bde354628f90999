data:
  class_path: vestige.datamodules.Digits
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden: [128, 64]
model:
  epochs: 60
  batch_size: 64
  optimizer: adam
  lr: 0.003
  weight_decay: 0.002
