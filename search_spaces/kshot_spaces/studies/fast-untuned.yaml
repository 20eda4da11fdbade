extends: fast-mini-short.yaml
description: >-
  The fast recipe with miniImageNet's settings on CUB, against episodes. Either takes about a minute for each
  seed.
datasets:
  mini: null
  cub: {type: cub, path: cub-cropped, image_size: 64}
train:
  pretrain: {epochs: 16}
methods:
  Posterior: null
  Episodes, ProtoNet:
    backbone: &usual {pool: flatten, average_flips: false}
    train: &episodes {pretrain: false, episodes: 1000, way: 8, query: 5, augment: {flip: true}, validation: {count: 1}}
  Episodes, Posterior: {backbone: *usual, train: *episodes, head: posterior}
  Fast recipe: {head: {type: posterior, renormalise: true}}
test: {tasks: [closed_set]}
