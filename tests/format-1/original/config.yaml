seed_everything: 0
data:
  class_path: vestige.datamodules.Digits
  init_args:
    test_fraction: 0.5
    unseen_fraction: 0.0
    shadow_fraction: 0.0
    first_rows: null
    train_rows: null
    test_rows: null
    split_seed: 0
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden:
    - 12
    dropout: []
    batch_norm: false
model:
  epochs: 15
  batch_size: 64
  optimizer: adam
  lr: 0.003
  momentum: 0.9
  weight_decay: 0.002
  schedule: constant
  milestones: []
  clip_norm: null
  stop_after: null
layers: null
head: null
freeze: null
pretrained: null
target_gap: null
log_updates: null
tune: false
trials: 20
trainer:
  logger: false
