name: transfer-low-shot
description: >-
  Intra-class knowledge transfer (Roy et al. 2020) against its baselines, on base and novel classes together
  and in 5-way episodes, on a budget for two cores. miniImageNet at 48 px stands in for ImageNet.
datasets:
  mini: {type: mini_imagenet, path: mini-imagenet, image_size: 48}
backbone: conv64
train:
  episodes: 0
  pretrain: {epochs: 5, lr: 0.002, augment: {flip: true}}
  validation: {episodes: 100}
methods:
  # ProtoNet has no setting of its own that matters on frozen features, so it spends its trials on the backbone.
  # On miniImageNet it chooses 0.002, the rate above, so that all three methods share their backbones.
  ProtoNet:
    head: protonet
    search: {space: {train.pretrain.lr: [0.0005, 0.001, 0.002, 0.004, 0.008, 0.016]}}
  Hallucinator: {augmenter: {type: hallucinator, frozen: {episodes: 1500}}}
  Intra-class transfer: {augmenter: {type: intra_class_transfer, frozen: {episodes: 1500}}}
test: {tasks: [low_shot, closed_set], way: 5, shot: [1, 2, 5, 10, 20]}
seeds: 5
search:
  trials: 6
  seeds: 1
  startup: 4
  parallel: 2
  maximize: low_shot/1shot/top5_novel_in_novel
  space:
    augmenter.frozen.lr: {low: 0.003, high: 0.05, log: true}
    augmenter.n_aug: [10, 20, 40]
    augmenter.superclasses: {low: 2, high: 20, log: true}
