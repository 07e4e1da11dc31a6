# @package _global_
model:
  name: latest
  architecture: mine.LatestItems
  options: {events: 2}
train:
  loss: mine.smoothed
