extends: common/fast.yaml
description: The fast recipe on miniImageNet, in about two minutes of one core for each seed.
datasets:
  mini: {image_size: 64}
train:
  pretrain: {epochs: 5, sizes: [48, 48, 64], augment: {crop: 0.85}}
