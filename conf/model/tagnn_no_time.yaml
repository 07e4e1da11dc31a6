# @package _global_
# Table 3: TA-GNN(-T).
defaults: [tagnn, _self_]
model:
  name: tagnn_no_time
  time_aware: false
