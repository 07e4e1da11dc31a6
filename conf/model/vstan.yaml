# @package _global_
model:
  name: vstan
  architecture: vstan
