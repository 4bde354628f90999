# FastRetrain beside Mirage's methods: utility, forgetting at the output, and in the features.
title: 'Mirage: the trilemma'
originals:
  cifar10: {config: mirage/cifar10}
  brain_tumor: {config: mirage/brain_tumor}
  covid19: {config: mirage/covid19}
requests:
  class-0:
    classes: [0]
methods:
  Mirage FT: {config: mirage/finetune}
  Mirage Fisher: {config: mirage/fisher}
  Mirage Amnesiac: {config: mirage/amnesiac}
  Mirage UNSIR: {config: mirage/unsir}
  Mirage BU: {config: mirage/boundary}
  Mirage SSD: {config: mirage/ssd}
  Mirage Target: {config: mirage/target}
  FastRetrain: {}
seeds: [42, 123, 456]
references: 1
curves: accuracy
refit_statistics: false
diagnostics: {folds: 1, centred_cka: false}
reduced:
  every:
    data: {train_rows: 3000, test_rows: 4000, size: 32}
    network:
      encoder_args:
        channels: [16, 32, 64]
      hidden: [128, 64]
    model: {epochs: 15, lr: 0.05}
