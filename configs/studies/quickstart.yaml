# Forget the 8 of the built-in digits with several methods.
title: Forgetting a digit
originals:
  digits: {config: digits}
requests:
  class-8:
    classes: [8]
methods:
  # A model that starts from nothing has no trace to follow from epoch to epoch.
  Retrain: {curves: accuracy}
  FastRetrain: {curves: accuracy}
  FineTune: {}
  NegGrad: {}
  DELETE: {}
  Amnesiac: {}
  SSD: {}
