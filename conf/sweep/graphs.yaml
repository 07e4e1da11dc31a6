# The paper's search settings. Each of the four combinations is prepared once.
space:
  train.learning_rate: {low: 0.001, high: 0.02, log: true}
  graph.neighbours: {choices: [30, 120]}
  graph.min_similarity: {choices: [0.3, 0.5]}
