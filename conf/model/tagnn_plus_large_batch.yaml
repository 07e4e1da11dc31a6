# @package _global_
# For GPU clusters: 16 times the batch, at 4 times the rate (Adam's square-root rule).
defaults: [tagnn_plus, _self_]
model:
  name: tagnn_plus_large_batch
train:
  batch_size: 8192
  learning_rate: 0.02
  negatives: 4096
