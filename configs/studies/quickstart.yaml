# Forget the 8 of the built-in digits with several methods.
title: Forgetting a digit
originals:
  digits: {config: digits}
requests:
  class-8:
    classes: [8]
methods:
  Retrain: {}
  FastRetrain: {}
  FineTune: {}
  NegGrad: {}
  DELETE: {}
  Amnesiac: {}
  SSD: {}
