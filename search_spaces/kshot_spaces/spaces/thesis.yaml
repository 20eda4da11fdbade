description: >-
  The ablations of Kozerawski's thesis: the shots and ways of a training episode, α, and the architectures of hξ and gθ.
space:
  train.shot: [1, 3, 5, 7]
  train.way: [20, 25, 30]
  prototypes.alpha: {low: 0, high: 1}
  prototypes.layers: [1, 2]
  prototypes.width: {choices: [500, 1000, 2000], when: {prototypes.layers: 2}}
  rejector.layers: [1, 2]
  rejector.width: {choices: [100, 500, 1000], when: {rejector.layers: 2}}
