# SCRUB as the MIA-defence paper runs it. Its rate depends on the model.
model:
  class_path: vestige.lightning_modules.SCRUB
  init_args:
    epochs: 30
    batch_size: 32
    lr: 0.0001
    momentum: 0.9
    weight_decay: 0.0
    milestones: []
    forget_epochs: 30
    forget_batch_size: 32
    gamma: 1.0
    alpha: 1.0
    temperature: 4.0
stop: false
