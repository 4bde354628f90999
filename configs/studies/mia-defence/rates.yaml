# Sensitivity to the learning rate.
title: 'MIA-defence: the learning rate'
originals:
  1a: {config: mia-defence/1a}
  2c: {config: mia-defence/2c}
  location30: {config: mia-defence/location30}
methods:
  NegGrad at 1e-05: {config: mia-defence/neggrad, lr: 1.0e-05}
  NegGrad at 0.0001: {config: mia-defence/neggrad, lr: 0.0001}
  NegGrad at 0.0003: {config: mia-defence/neggrad, lr: 0.0003}
  SCRUB at 1e-05: {config: mia-defence/scrub, lr: 1.0e-05}
  SCRUB at 0.0001: {config: mia-defence/scrub, lr: 0.0001}
  SCRUB at 0.001: {config: mia-defence/scrub, lr: 0.001}
  SFTC at 0.0001: {config: mia-defence/sftc, lr: 0.0001}
  SFTC at 0.001: {config: mia-defence/sftc, lr: 0.001}
  SFTC at 0.01: {config: mia-defence/sftc, lr: 0.01}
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
