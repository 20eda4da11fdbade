extends: common/fast.yaml
description: >-
  What each ingredient of the fast recipe gives. Each row adds one to the row above, and all train for about the same
  time, which is under a minute.
datasets:
  mini: {image_size: 64}
backbone: {average_flips: false}
train:
  pretrain: {epochs: 2.7, sizes: [40, 48, 64], augment: {crop: 0.85}}
methods:
  Posterior: null
  AdamW, flatten, ProtoNet:
    backbone: &flatten {pool: flatten}
    train: &adamw
      pretrain:
        optimizer: adamw
        lr: 0.003
        adamw_lr: null
        momentum: 0.9
        schedule: {type: cosine, warmup: 0}
        epochs: 2
        sizes: []
        loss: {hidden: null}
  + Posterior: {backbone: *flatten, train: *adamw, head: posterior}
  + second order: {train: *adamw, head: posterior}
  + Muon and its schedule: {train: {pretrain: {epochs: 2, sizes: [], loss: {hidden: null}}}, head: posterior}
  + growing images: {train: {pretrain: {loss: {hidden: null}}}, head: posterior}
  + hidden layer: {head: posterior}
  + renormalising: {head: &renormalised {type: posterior, renormalise: true}}
  + flips: {backbone: {average_flips: true}, head: *renormalised}
test: {tasks: [closed_set]}
