seed_everything: 0
data:
  class_path: vestige.datamodules.Table
  init_args:
    test_fraction: null
    unseen_fraction: 0.0
    shadow_fraction: 0.0
    first_rows: null
    train_rows: null
    test_rows: null
    split_seed: 0
    path: /tmp/runs/table/data.csv
    label: churned
    test_path: null
    id: row_id
    group: customer_id
    features: []
    ignore: []
    categorical: []
    classes: []
    scale: standard
    fill: mean
    decimal: auto
    date_format: null
    encoding: utf-8-sig
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden:
    - 6
    dropout: []
    batch_norm: true
model:
  epochs: 15
  batch_size: 64
  optimizer: adam
  lr: 0.03
  momentum: 0.9
  weight_decay: 0.0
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
trainer: {}
