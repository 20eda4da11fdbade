extends: common/fast.yaml
description: Conv64 on CUB, cropped to the bird, with the fast recipe. There are few images, so they are changed more.
datasets:
  mini: null
  cub: {type: cub, path: cub-cropped}
train:
  pretrain:
    epochs: 70
    sizes: [48, 48, 64, 64, 84]
    loss: {turned: 0.375}
    augment: {crop: 0.3, jitter: 0.2}
