name: quickstart
description: >-
  A demonstration on toy data with a tiny budget. Its numbers say nothing about the methods.
datasets:
  glyphs: {type: glyphs}
backbone: conv64
train: {episodes: 120, way: 10, shot: 3, query: 5, validation: {episodes: 200}}
methods:
  ProtoNet: {head: protonet, rejector: threshold}
  ProtoNet + CPH + OCML:
    head: protonet
    prototypes: {type: cph, frozen: {episodes: 300}}
    rejector: {type: ocml, frozen: {episodes: 300, lr: 0.003}}
  Matching Networks: {head: matching, rejector: threshold}
test: {tasks: [closed_set, one_class, open_set], way: 5, shot: [1, 5], query: 15, episodes: 500}
seeds: 5
search:
  trials: 6
  seeds: 1
  startup: 4
  parallel: 2
  maximize: closed_set/5way-1shot/accuracy
  space:
    train.lr: {low: 0.0003, high: 0.03, log: true}
    prototypes.alpha: {low: 0, high: 1}
