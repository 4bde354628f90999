# Qualify a method on your own model: add --original, and change the request to one like yours.
title: Methods compared
requests:
  rehearsal: {fraction: 0.1}
methods:
  FastRetrain: {}
  Regrow: {}
  FineTune: {tune: true, trials: 10}
  L1Sparse: {tune: true, trials: 10}
  SCRUB: {tune: true, trials: 10}
  SalUn: {tune: true, trials: 10}
  SSD: {tune: true, trials: 10}
curves: membership
