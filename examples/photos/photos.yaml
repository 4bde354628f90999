seed_everything: 0
trainer:
  max_epochs: 30
  log_every_n_steps: 5
  callbacks:
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args:
        monitor: val_loss
        patience: 5
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args:
        monitor: val_loss
        save_top_k: 1
        filename: best
model:
  num_classes: 3
  width: 32
  lr: 0.003
  label_smoothing: 0.1
data:
  root: images
  image_size: 64
  batch_size: 32
