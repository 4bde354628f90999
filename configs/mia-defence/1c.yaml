# Target model 1c of the MIA-defence paper, with its splits and recipe.
data:
  class_path: vestige.datamodules.Purchase100
  init_args:
    unseen_fraction: 0.2
    shadow_fraction: 0.4
    test_fraction: 0.08
    first_rows: 40000
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden: [128]
model:
  epochs: 100
  batch_size: 32
  optimizer: sgd
  lr: 0.01
  momentum: 0.9
