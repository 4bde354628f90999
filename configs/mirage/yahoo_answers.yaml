# The Mirage paper's data, two-party network and recipe.
data:
  class_path: vestige.datamodules.YahooAnswers
  init_args:
    text: title
    raw_breaks: true
network:
  class_path: vestige.networks.Parties
  init_args:
    parties: 2
    encoder: MLP
    encoder_args:
      hidden: [512, 256]
      dropout: [0.3]
      batch_norm: true
model:
  epochs: 50
  batch_size: 128
  optimizer: adam
  lr: 0.001
  weight_decay: 0.0001
  schedule: cosine
