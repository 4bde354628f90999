# Table 3.
title: 'Mirage: forgetting 5% and 10% of the rows'
originals:
  mnist: {config: mirage/mnist}
  cifar10: {config: mirage/cifar10}
  cifar100: {config: mirage/cifar100}
  brain_tumor: {config: mirage/brain_tumor}
  covid19: {config: mirage/covid19}
  modelnet10: {config: mirage/modelnet10}
  yahoo_answers: {config: mirage/yahoo_answers}
requests:
  5-percent: {fraction: 0.05}
  10-percent: {fraction: 0.1}
methods:
  Mirage FT: {config: mirage/finetune}
  Mirage Amnesiac: {config: mirage/amnesiac}
  Mirage UNSIR: {config: mirage/unsir}
  Mirage BU: {config: mirage/boundary}
  Mirage Target: {config: mirage/target}
seeds: [42, 123, 456]
references: 1
curves: accuracy
refit_statistics: false
diagnostics: {folds: 1, centred_cka: false, against_retained: true}
reduced:
  originals:
    mnist: &small
      data: {train_rows: 8000, test_rows: 4000}
      network:
        encoder_args:
          channels: [16, 32, 64]
        hidden: [128, 64]
      model: {epochs: 15, lr: 0.05}
    cifar10: *small
    cifar100: *small
    brain_tumor: *small
    covid19: *small
    modelnet10: *small
    yahoo_answers:
      data: {train_rows: 8000, test_rows: 4000}
      model: {epochs: 10}
