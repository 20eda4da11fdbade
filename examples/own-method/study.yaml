name: own-method
description: A demonstration on toy data with a tiny budget. Its numbers say nothing about the methods.
datasets:
  glyphs: {type: glyphs}
train: {episodes: 100, way: 10, shot: 3, query: 5}
methods:
  ProtoNet: {head: protonet, rejector: threshold}
  Mine: {head: "nearest:Minkowski", rejector: "nearest:NearestExample"}
test: {tasks: [closed_set, open_set], way: 5, shot: [1, 5], episodes: 200}
seeds: 3
search:
  trials: 3
  seeds: 1
  sampler: grid
  maximize: closed_set/5way-1shot/accuracy
  space: {head.p: [1, 1.5, 2]}
