# For plain training, add --set problem.options.steps=0. Needs the torch extra.
rounds: 400
precision: float32
problem:
  kind: custom
  factory: adversarial_training.py:make
  options: {radius: 0.15, steps: 3}
data: {train: digits, target: classes}
network: {agents: 4}
algorithm: {method: d-adam, batch: 32, step: 0.01, schedule: cosine}
output: {iterates_every: 0, metrics_every: 200}
