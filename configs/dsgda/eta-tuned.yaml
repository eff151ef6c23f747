# DSGDA's Figure 4 on equal terms. The runs with eta 0.9 and the baselines are in random-tuned.yaml.
rounds: 1000
data:
  train: a9a
  validation: 0.1
  scale: unit-rows
network:
  agents: 10
  topology: erdos-renyi
  edge_probability: 0.5
algorithm:
  method: dsgda
  first_batch: full
output:
  iterates_every: 0
  metrics_every: 10
sweep:
  algorithm.eta: [0.1, 0.5]
  algorithm.step: [0.25, 0.5, 1, 2, 4, 8, 16]
  seed: [0, 1, 2, 3, 4]
