rounds: 1000
problem:
  kind: custom
  factory: robust_logistic.py:make
  options: {strength: 5}
data: {train: digits, positive: 8}
network: {agents: 4}
algorithm: {method: dama}
output: {metrics_every: 10}
