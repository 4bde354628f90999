data:
  class_path: vestige.datamodules.YahooAnswers
network:
  class_path: vestige.networks.MLP
  init_args:
    hidden: [256, 128]
    dropout: [0.5]
model:
  epochs: 5
  batch_size: 128
  optimizer: adam
  lr: 0.001
  schedule: cosine
