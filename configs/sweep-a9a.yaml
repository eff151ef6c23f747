# Three methods, four steps and five seeds on a9a: 60 runs.
#   mpi-minimax sweep configs/sweep-a9a.yaml -o results/a9a
rounds: 1000
data:
  train: a9a
  test: 0.2
  validation: 0.1 # steps are chosen on these rows, not on the test set
network:
  agents: 10
  topology: erdos-renyi
  edge_probability: 0.5
output:
  iterates_every: 0
  metrics_every: 10
sweep:
  algorithm.method: [dsgda, gt-srvr, dm-hsgd]
  algorithm.step: [0.02, 0.04, 0.08, 0.16]
  seed: [0, 1, 2, 3, 4]
