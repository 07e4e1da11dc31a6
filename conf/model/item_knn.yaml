# @package _global_
model:
  name: item_knn
  architecture: item_knn
