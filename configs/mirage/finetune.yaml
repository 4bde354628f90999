# Fine-tuning with the Mirage paper's settings.
model:
  class_path: vestige.lightning_modules.MirageFineTune
