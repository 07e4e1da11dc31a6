space:
  train.learning_rate: {low: 0.001, high: 0.02, log: true}
  model.dropout: {low: 0, high: 0.5}
  model.dim: {choices: [32, 64, 128]}
  train.batch_size: {choices: [256, 512, 1024]}
