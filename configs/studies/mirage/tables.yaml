# Tables 1 and 2, figures 3 and 4, and the costs, with the authors' methods beside the variants.
title: 'Mirage: forgetting one class'
originals:
  mnist: {config: mirage/mnist}
  cifar10: {config: mirage/cifar10}
  cifar100: {config: mirage/cifar100}
  brain_tumor: {config: mirage/brain_tumor}
  covid19: {config: mirage/covid19}
  modelnet10: {config: mirage/modelnet10}
  yahoo_answers: {config: mirage/yahoo_answers}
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
  FineTune: {config: authors/finetune}
  Fisher: {config: authors/fisher}
  Amnesiac: {config: authors/amnesiac}
  UNSIR: {config: authors/unsir}
  BoundaryShrink: {config: authors/boundaryshrink}
  SSD: {config: authors/ssd}
  ManifoldMixup: {config: authors/manifoldmixup}
seeds: [42, 123, 456]
references: 1
curves: accuracy
refit_statistics: false
pages: true
diagnostics: {folds: 1, centred_cka: false}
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
