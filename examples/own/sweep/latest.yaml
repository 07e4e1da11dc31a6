space:
  model.options.events: {low: 1, high: 5}
  train.loss: {choices: [mine.smoothed, cross_entropy]}
