# The Mirage paper's data, two-party network and recipe.
data:
  class_path: vestige.datamodules.CIFAR100
network:
  class_path: vestige.networks.Parties
  init_args:
    parties: 2
    encoder: SixConv
model:
  epochs: 50
  batch_size: 128
  optimizer: sgd
  lr: 0.01
  momentum: 0.9
  weight_decay: 0.0005
  schedule: cosine
