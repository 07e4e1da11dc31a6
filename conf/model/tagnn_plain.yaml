# @package _global_
# Table 3: TA-GNN(-N-T).
defaults: [tagnn, _self_]
model:
  name: tagnn_plain
  time_aware: false
  neighbours: false
