data:
  class_path: vestige.datamodules.ModelNet10
network:
  class_path: vestige.networks.SixConv
  init_args:
    channels: [16, 32, 64]
model:
  epochs: 15
  batch_size: 64
  optimizer: adam
  lr: 0.003
  weight_decay: 0.0001
  schedule: cosine
