# Table 4.
title: 'Mirage: more epochs of boundary unlearning'
originals:
  cifar10: {config: mirage/cifar10}
  cifar100: {config: mirage/cifar100}
  covid19: {config: mirage/covid19}
requests:
  class-0:
    classes: [0]
methods:
  Mirage BU, 1 epochs: {config: mirage/boundary, epochs: 1}
  Mirage BU, 3 epochs: {config: mirage/boundary, epochs: 3}
  Mirage BU, 5 epochs: {config: mirage/boundary, epochs: 5}
  Mirage BU, 10 epochs: {config: mirage/boundary, epochs: 10}
  Mirage BU, 20 epochs: {config: mirage/boundary, epochs: 20}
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
    cifar100: *small
    covid19: *small
