extends: common/fast.yaml
description: Conv64 on miniImageNet with the fast recipe, in about a quarter of an hour of one core for each seed.
train:
  pretrain: {epochs: 32, sizes: [48, 48, 64, 64, 84], validation: true}
