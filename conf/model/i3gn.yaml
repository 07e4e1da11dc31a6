# @package _global_
model:
  name: i3gn
  architecture: i3gn
  dropout: 0.25
  options: {heads: 8}
train:
  loss: cross_entropy
  learning_rate: 0.003
  min_gain: 0.002
  min_validation_steps: 20
