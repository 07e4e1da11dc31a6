# @package _global_
model:
  name: narm
  architecture: narm
  dropout: 0.25
  options: {events: 20, joined_dropout: 0.5}
train:
  loss: cross_entropy
  learning_rate: 0.003
  min_gain: 0.002
  min_validation_steps: 20
