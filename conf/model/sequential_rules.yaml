# @package _global_
model:
  name: sequential_rules
  architecture: sequential_rules
