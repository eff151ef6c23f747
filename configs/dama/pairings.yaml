# The nine pairings of DAMA's corollaries, on rows sorted by label: most agents see one class only.
rounds: 2000
data:
  train: a9a
  scale: unit-rows
  partition: sorted
network:
  agents: 10
  topology: ring
  lazy: true # for every strategy, so that they share one W
output:
  iterates_every: 0
  metrics_every: 40
sweep:
  algorithm.estimator: [storm, page, loopless-sarah]
  algorithm.strategy: [ed, extra, atc-gt]
  algorithm.step: [0.015625, 0.03125, 0.0625, 0.125, 0.25, 0.5, 1, 2]
  seed: [0, 1, 2, 3, 4]
