defaults:
  - data: default
  - model: tagnn
  - trainer: default
  - logger: offline
  - _self_
