# DSGDA's Figure 4, with the settings of its section 5.2. Its text does not list the values of eta.
rounds: 1000
data:
  train: a9a
  scale: unit-rows
network:
  agents: 10
  topology: erdos-renyi
  edge_probability: 0.5
output:
  iterates_every: 0
  metrics_every: 10
sweep:
  algorithm:
    - {method: dsgda, step: 0.25, eta: 0.1}
    - {method: dsgda, step: 0.25, eta: 0.5}
    - {method: dsgda, step: 0.25, eta: 0.9}
    - {method: gt-srvr, step: 0.25}
    - {method: dm-hsgd, step: 0.0025, beta: 0.001, batch: 64}
  seed: [0, 1, 2, 3, 4]
