extends: transfer-low-shot
description: >-
  Intra-class knowledge transfer (Roy et al. 2020) against its baselines, on a long tail of 100 classes,
  on a budget for two cores. miniImageNet at 48 px stands in for ImageNet.
train: {pretrain: {epochs: 15}}
test: {tasks: [long_tail]}
search: {maximize: long_tail/top1_all}
