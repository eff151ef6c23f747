# Four agents with two of the eight modes each. Needs the torch extra.
rounds: 2000
precision: float32
problem:
  kind: custom
  factory: wgan.py:make
network: {agents: 4}
algorithm:
  estimator: sgd
  strategy: wgan.py:TrackedRMSProp
  batch: 64
  step_x: 0.005
  step_y: 0.01
  schedule: cosine
output: {iterates_every: 0, metrics_every: 250}
