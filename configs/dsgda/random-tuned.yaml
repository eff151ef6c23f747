# DSGDA's Figures 1 and 2 on equal terms: the same batches and one grid of steps for all methods.
rounds: 1000
network:
  agents: 10
  topology: erdos-renyi
  edge_probability: 0.5
algorithm:
  first_batch: full
output:
  iterates_every: 0
  metrics_every: 10
sweep:
  data:
    - {train: a9a, scale: unit-rows, validation: 0.1}
    - {train: w8a, validation: 0.1}
    - {train: ijcnn1, validation: 0.1}
  algorithm.method: [dsgda, gt-srvr, dm-hsgd]
  algorithm.step: [0.0625, 0.125, 0.25, 0.5, 1, 2, 4, 8, 16]
  seed: [0, 1, 2, 3, 4]
