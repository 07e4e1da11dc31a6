# @package _global_
model:
  name: a_pgnn
  architecture: a_pgnn
  dropout: 0.25
  options: {user_dim: 50, sessions: 50, history: 2000}
train:
  loss: cross_entropy
  learning_rate: 0.003
  min_gain: 0.002
  min_validation_steps: 20
