description: >-
  The optimiser, its learning rate, its weight decay and, for SGD, its momentum.
space:
  train.optimizer: [adam, sgd]
  train.lr: {low: 1e-4, high: 1e-1, log: true}
  train.weight_decay: {low: 1e-6, high: 1e-2, log: true}
  train.momentum: {low: 0.5, high: 0.98, when: {train.optimizer: sgd}}
