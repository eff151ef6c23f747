# DSGDA's Figure 3, with the settings of its section 5.3.
rounds: 1000
data:
  train: a9a
  scale: unit-rows
network:
  agents: 10
  topology: line
output:
  iterates_every: 0
  metrics_every: 10
sweep:
  algorithm:
    - {method: dsgda, step: 1.0e-4, eta: 0.9}
    - {method: gt-srvr, step: 1.0e-4}
    - {method: dm-hsgd, step: 1.0e-6, beta: 0.001, batch: 64}
  seed: [0, 1, 2, 3, 4]
