# Four sites with unlike shares of the ten digits. Needs the torch extra.
rounds: 150
precision: float32
problem:
  kind: custom
  factory: worst_site.py:make
data: {train: digits, target: classes, partition: dirichlet}
network: {agents: 4}
algorithm: {method: d-adam, batch: 32, step_x: 0.01, step_y: 0.05, schedule: cosine}
output: {iterates_every: 0, metrics_every: 50}
