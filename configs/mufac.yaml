data:
  class_path: vestige.datamodules.MuFac
network:
  class_path: vestige.networks.ResNet18
model:
  epochs: 30
  batch_size: 64
  optimizer: sgd
  lr: 0.01
  weight_decay: 0.0005
  schedule: cosine
