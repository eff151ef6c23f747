# DSGDA's Figures 1 and 2, with the settings of its section 5.2.
rounds: 1000
network:
  agents: 10
  topology: erdos-renyi
  edge_probability: 0.5
output:
  iterates_every: 0
  metrics_every: 10
sweep:
  data:
    - {train: a9a, scale: unit-rows} # a step of 0.25 diverges on the raw rows
    - {train: w8a}
    - {train: ijcnn1}
  algorithm: # the paper's batches of √n and rho of 0.5/√n are the defaults
    - {method: dsgda, step: 0.25, eta: 0.9}
    - {method: dsgda, step: 0.25, eta: 0.9, first_batch: full} # starts as the baselines do
    - {method: gt-srvr, step: 0.25, first_batch: full}
    - {method: dm-hsgd, step: 0.0025, beta: 0.001, batch: 64, first_batch: full}
  seed: [0, 1, 2, 3, 4]
