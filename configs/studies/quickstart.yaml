# Forget the 8 of the built-in digits with several methods.
title: Forgetting a digit
originals:
  digits: {config: digits}
requests:
  class-8:
    classes: [8]
methods:
  Retrain: {}
  Regrow: {}
  FineTune: {epochs: 10}
  NegGrad: {lr: 0.001}
  DELETE: {lr: 0.01}
  Amnesiac: {epochs: 5}
  SSD: {}
