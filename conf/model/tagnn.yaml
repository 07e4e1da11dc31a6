# @package _global_
# The paper's model and recipe.
model:
  name: tagnn
