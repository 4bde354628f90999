# Regrow on classes and on records.
title: Regrow
originals:
  cifar10: {config: cifar10}
  brain_tumor: {config: brain_tumor}
  covid19: {config: covid19}
requests:
  class-1:
    classes: [1]
  class-3:
    classes: [3]
  records: {fraction: 0.2}
methods:
  Regrow: {}
seeds: [1, 2, 3]
curves: accuracy
reduced:
  originals:
    cifar10:
      data: {train_rows: 15000, test_rows: 5000}
