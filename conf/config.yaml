defaults:
  - data: default
  - model: tagnn_plus
  - trainer: default
  - logger: offline
  - _self_
