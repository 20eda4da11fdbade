name: omniglot-protonet
description: >-
  Prototypical Networks on Omniglot at 28 px, in the split of Vinyals et al. with rotations as classes
  (Snell et al. 2017, Table 1), on a budget for two cores.
datasets:
  omniglot: {type: omniglot, path: omniglot}
backbone: conv64
train:
  episodes: 1500
  way: 60
  shot: 1
  query: 5
  lr: 0.003
  validation: {count: 3, maximize: closed_set/20way-1shot/accuracy}
methods:
  ProtoNet: {head: protonet}
test: {tasks: [closed_set], way: [5, 20], shot: [1, 5], query: 15, episodes: 1000}
seeds: 5
