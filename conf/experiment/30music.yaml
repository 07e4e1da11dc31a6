# @package _global_
defaults:
  - override /data: paper
  - override /model: tagnn
data:
  dataset: 30music
