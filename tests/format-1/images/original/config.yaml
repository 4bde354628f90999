seed_everything: 0
data:
  class_path: vestige.datamodules.ImageFolder
  init_args:
    test_fraction: null
    unseen_fraction: 0.0
    shadow_fraction: 0.0
    first_rows: null
    train_rows: null
    test_rows: null
    split_seed: 0
    mean:
    - 0.5
    std:
    - 0.5
    flip: false
    shift: 0
    size: 4
    resize: null
    channels: 3
    root: /tmp/runs/images/data.zip
    test_root: null
    manifest: null
    id: path
    group: group
    classes: []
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
