# Table 5.
title: 'Mirage: two, four and eight parties'
originals:
  cifar10: {config: mirage/cifar10}
parties: [2, 4, 8]
requests:
  class-0:
    classes: [0]
methods:
  Mirage FT: {config: mirage/finetune}
  Mirage BU: {config: mirage/boundary}
  Mirage Target: {config: mirage/target}
seeds: [42, 123, 456]
references: 1
curves: accuracy
refit_statistics: false
diagnostics: {folds: 1, centred_cka: false}
reduced:
  originals:
    cifar10:
      data: {train_rows: 8000, test_rows: 4000}
      network:
        encoder_args:
          channels: [16, 32, 64]
        hidden: [128, 64]
      model: {epochs: 15, lr: 0.05}
