# @package _global_
defaults:
  - override /data: paper
  - override /model: tagnn
data:
  dataset: tmall
  sample_users: 14815  # as many as the paper has; null keeps all
