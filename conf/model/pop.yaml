# @package _global_
model:
  name: pop
  architecture: pop
