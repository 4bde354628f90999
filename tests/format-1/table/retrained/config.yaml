original: /tmp/runs/table/original
seed_everything: 0
model:
  class_path: vestige.lightning_modules.Retrain
  init_args:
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
    freeze_batch_norm: false
forget:
  groups: /tmp/runs/table/leave.txt
references: 0
stop: false
stopping:
  signal: null
  margin: 0.01
  utility_tolerance: 0.05
  retain_tolerance: 0.1
tune: false
trials: 20
curves: accuracy
diagnostics:
  mlp_probe: false
  folds: 5
  centred_cka: true
  against_retained: false
trainer: {}
