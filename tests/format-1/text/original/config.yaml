seed_everything: 0
data:
  class_path: vestige.datamodules.YahooAnswers
  init_args:
    test_fraction: null
    unseen_fraction: 0.0
    shadow_fraction: 0.0
    first_rows: null
    train_rows: null
    test_rows: null
    split_seed: 0
    root: /tmp/runs/text/data.zip
    text: all
    raw_breaks: false
    vocabulary: 40
    train_per_class: 5000
    test_per_class: 2000
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden:
    - 6
    dropout: []
    batch_norm: false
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
