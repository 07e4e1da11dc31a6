# @package _global_
model:
  name: binn
  architecture: binn
  dropout: 0.25
  options: {events: 10, history: 200}
train:
  loss: cross_entropy
  learning_rate: 0.003
  min_gain: 0.002
  min_validation_steps: 20
