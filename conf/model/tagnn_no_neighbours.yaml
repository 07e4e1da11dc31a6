# @package _global_
# Table 3: TA-GNN(-N).
defaults: [tagnn, _self_]
model:
  name: tagnn_no_neighbours
  neighbours: false
