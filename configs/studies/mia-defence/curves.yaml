# Three methods on twelve models, at the rates of the authors' saved curves. Location-30 takes 2c's.
title: 'MIA-defence: attacks during unlearning'
originals:
  1a:
    config: mia-defence/1a
    methods:
      NegGrad: {lr: 0.0002}
      SCRUB: {lr: 0.0001}
      SFTC: {lr: 0.0001}
  1b:
    config: mia-defence/1b
    methods:
      NegGrad: {lr: 1.5e-05}
      SCRUB: {lr: 0.0001}
      SFTC: {lr: 0.001}
  1c:
    config: mia-defence/1c
    methods:
      NegGrad: {lr: 5.0e-06}
      SCRUB: {lr: 0.0003}
      SFTC: {lr: 0.0003}
  1d:
    config: mia-defence/1d
    methods:
      NegGrad: {lr: 1.0e-05}
      SCRUB: {lr: 0.0003}
      SFTC: {lr: 0.0001}
  2a:
    config: mia-defence/2a
    methods:
      NegGrad: {lr: 1.5e-06}
      SCRUB: {lr: 1.0e-05}
      SFTC: {lr: 0.0009}
  2b:
    config: mia-defence/2b
    methods:
      NegGrad: {lr: 6.0e-05}
      SCRUB: {lr: 7.5e-05}
      SFTC: {lr: 1.0e-05}
  2c:
    config: mia-defence/2c
    methods:
      NegGrad: {lr: 1.0e-05}
      SCRUB: {lr: 5.0e-05}
      SFTC: {lr: 0.01}
  2d:
    config: mia-defence/2d
    methods:
      NegGrad: {lr: 6.0e-06}
      SCRUB: {lr: 0.0001}
      SFTC: {lr: 0.01}
  3a:
    config: mia-defence/3a
    methods:
      NegGrad: {lr: 1.0e-05}
      SCRUB: {lr: 1.0e-05}
      SFTC: {lr: 0.01}
  3b:
    config: mia-defence/3b
    methods:
      NegGrad: {lr: 1.0e-05}
      SCRUB: {lr: 1.0e-05}
      SFTC: {lr: 0.001}
  3c:
    config: mia-defence/3c
    methods:
      NegGrad: {lr: 1.0e-06}
      SCRUB: {lr: 1.0e-05}
      SFTC: {lr: 0.001}
  3d:
    config: mia-defence/3d
    methods:
      NegGrad: {lr: 1.0e-07}
      SCRUB: {lr: 1.0e-07}
      SFTC: {lr: 0.0001}
  location30:
    config: mia-defence/location30
    methods:
      NegGrad: {lr: 1.0e-05}
      SCRUB: {lr: 5.0e-05}
      SFTC: {lr: 0.01}
methods:
  NegGrad: {config: mia-defence/neggrad}
  SCRUB: {config: mia-defence/scrub}
  SFTC: {config: mia-defence/sftc}
requests:
  20-percent: {fraction: 0.2}
seeds: [42]
curves: membership
refit_statistics: false
reduced:
  references: 3
  every:
    data: {first_rows: 10000}
    model: {epochs: 30}
  originals:
    1b:
      data: {size: 32, first_rows: 6015}
    2b:
      data: {size: 32, first_rows: 6015}
    3b:
      data: {size: 32, first_rows: 6015}
