# Table A2.
title: 'Mirage: each class of CIFAR-10'
originals:
  cifar10: {config: mirage/cifar10}
requests:
  class-0:
    classes: [0]
  class-1:
    classes: [1]
  class-2:
    classes: [2]
  class-3:
    classes: [3]
  class-4:
    classes: [4]
  class-5:
    classes: [5]
  class-6:
    classes: [6]
  class-7:
    classes: [7]
  class-8:
    classes: [8]
  class-9:
    classes: [9]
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
