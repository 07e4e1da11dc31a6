# @package _global_
# A smaller, normalised TA-GNN, blended with the evidence head.
model:
  name: tagnn_plus
  dim: 64
  normalised: true
  positions: 8
  dropout: 0.25
  evidence_dim: 64
train:
  loss: sampled_softmax
  learning_rate: 0.005
  item_rate_factor: 2
  batch_size: 512
  averaging: true
  min_gain: 0.002
  min_validation_steps: 20
trainer:
  max_epochs: 200
  val_check_interval: 0.5
