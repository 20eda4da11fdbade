# kshot run examples/mini-imagenet-search.yaml --data PATH/TO/mini-imagenet
name: mini-imagenet-search
description: >-
  ProtoNet with and without CPH and OCML, on a budget for two cores. The thesis trains on several hundred times as
  many images, so these numbers are below its own.
datasets:
  mini: {type: mini_imagenet, path: mini-imagenet}
backbone: conv64
train: {episodes: 240, query: 5, validation: {count: 2, episodes: 300}}
methods:
  ProtoNet: {head: protonet, rejector: threshold}
  ProtoNet + CPH: {head: protonet, prototypes: cph, rejector: threshold}
  ProtoNet + OCML:
    head: protonet
    rejector: ocml
    search: {maximize: one_class/1way-1shot/auroc}
  ProtoNet + CPH + OCML:
    head: protonet
    prototypes: cph
    rejector: ocml
    search: {maximize: open_set/5way-1shot/auroc}
test: {tasks: [closed_set, open_set, one_class], way: 5, shot: [1, 5], query: 15, episodes: 1000}
seeds: 5
search:
  trials: 6
  seeds: 1
  startup: 4
  parallel: 2
  maximize: closed_set/5way-1shot/accuracy
  space:
    train.shot: [1, 3, 5]
    train.way: {low: 5, high: 12}
    prototypes.alpha: {low: 0, high: 1}
    prototypes.layers: [1, 2]                                            # hξ
    prototypes.width: {choices: [500, 1000, 2000], when: {prototypes.layers: 2}}
    rejector.layers: [1, 2]                                              # gθ
    rejector.width: {low: 100, high: 1000, log: true, when: {rejector.layers: 2}}
