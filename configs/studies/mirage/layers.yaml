# Table A1.
title: 'Mirage: recovery by layer'
originals:
  cifar10: {config: mirage/cifar10}
  covid19: {config: mirage/covid19}
  cifar100: {config: mirage/cifar100}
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
    cifar10: &small
      data: {train_rows: 8000, test_rows: 4000}
      network:
        encoder_args:
          channels: [16, 32, 64]
        hidden: [128, 64]
      model: {epochs: 15, lr: 0.05}
    covid19: *small
    cifar100: *small
