data:
  class_path: vestige.datamodules.CIFAR10
network:
  class_path: vestige.networks.SixConv
  init_args:
    channels: [32, 64, 128]
model:
  epochs: 15
  batch_size: 128
  optimizer: adam
  lr: 0.003
  weight_decay: 0.0001
  schedule: cosine
