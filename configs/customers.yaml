data:
  class_path: vestige.datamodules.Customers
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden: [32]
model:
  epochs: 20
  lr: 0.003
