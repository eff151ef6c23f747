# Rounds to a target as the ring grows and its spectral gap closes: DAMA's Corollaries 4-6.
rounds: 15000
stop_at:
  metric: stationarity
  below: 1.0e-8
problem:
  kind: quadratic
network:
  topology: ring
  lazy: true # for every strategy, so that they share one W
algorithm:
  estimator: page
output:
  iterates_every: 0
  metrics_every: 10
sweep:
  algorithm.strategy: [ed, extra, atc-gt]
  network.agents: [8, 16, 32, 64]
  algorithm.step: [0.004, 0.008, 0.016, 0.032, 0.064, 0.128, 0.256, 0.512, 1.024]
  seed: [0, 1, 2, 3, 4]
