# DSGDA's Figure 3 on equal terms: the same batches and one grid of steps for all methods.
rounds: 1000
data:
  train: a9a
  validation: 0.1
  scale: unit-rows
network:
  agents: 10
  topology: line
algorithm:
  first_batch: full
output:
  iterates_every: 0
  metrics_every: 10
sweep:
  algorithm.method: [dsgda, gt-srvr, dm-hsgd]
  algorithm.step: [0.125, 0.25, 0.5, 1, 2, 4]
  seed: [0, 1, 2, 3, 4]
