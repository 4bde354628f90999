original: /tmp/runs/original
seed_everything: 0
model:
  class_path: vestige.lightning_modules.FineTune
  init_args:
    epochs: 1
    batch_size: 64
    optimizer: sgd
    lr: 0.05
    momentum: 0.9
    weight_decay: 0.005
    schedule: constant
    milestones: []
    clip_norm: null
    stop_after: null
    freeze_batch_norm: false
forget:
  fraction: 0.1
  seed: 0
references: 0
stop: false
stopping:
  signal: null
  margin: 0.01
  utility_tolerance: 0.05
  retain_tolerance: 0.1
tune: false
trials: 20
curves: all
diagnostics:
  mlp_probe: false
  folds: 5
  centred_cka: true
  against_retained: false
trainer:
  logger: false
