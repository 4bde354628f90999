# The CIFAR-100 part of appendix A3.
title: 'Mirage: ten classes of CIFAR-100'
originals:
  cifar100: {config: mirage/cifar100}
requests:
  class-0:
    classes: [0]
  class-10:
    classes: [10]
  class-20:
    classes: [20]
  class-30:
    classes: [30]
  class-40:
    classes: [40]
  class-50:
    classes: [50]
  class-60:
    classes: [60]
  class-70:
    classes: [70]
  class-80:
    classes: [80]
  class-90:
    classes: [90]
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
    cifar100:
      data: {train_rows: 8000, test_rows: 4000}
      network:
        encoder_args:
          channels: [16, 32, 64]
        hidden: [128, 64]
      model: {epochs: 15, lr: 0.05}
