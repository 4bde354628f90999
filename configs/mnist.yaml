data:
  class_path: vestige.datamodules.MNIST
network:
  class_path: vestige.networks.SmallCNN
model:
  epochs: 3
  batch_size: 128
  optimizer: adam
  lr: 0.002
  weight_decay: 0.0001
  schedule: cosine
