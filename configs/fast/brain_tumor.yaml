# About as accurate as mirage/brain_tumor, for a small part of its arithmetic.
data:
  class_path: vestige.datamodules.BrainTumor
network:
  class_path: vestige.networks.SixConv
  init_args:
    channels: [16, 32, 64]
model:
  epochs: 30
  batch_size: 32
  optimizer: adam
  lr: 0.003
  weight_decay: 0.0001
  schedule: cosine
