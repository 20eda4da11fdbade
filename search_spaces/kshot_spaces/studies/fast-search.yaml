extends: common/fast.yaml
description: The search behind the fast recipe's settings, on short trainings with small images.
datasets:
  mini: {image_size: 48}
backbone: {average_flips: false}
train:
  pretrain: {epochs: 4, augment: {crop: 0.8}}
search:
  maximize: closed_set/5way-5shot/accuracy
  trials: 10
  seeds: 1
  parallel: 1
  episodes: 4000
  space:
    train.pretrain.lr: {low: 0.04, high: 0.12, log: true}
    train.pretrain.momentum: {low: 0.65, high: 0.92}
    train.pretrain.adamw_lr: {low: 0.001, high: 0.01, log: true}
    train.pretrain.batch: [128, 192]
