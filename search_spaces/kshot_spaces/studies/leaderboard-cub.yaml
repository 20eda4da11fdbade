extends: leaderboard-mini.yaml
description: >-
  Every baseline from the backbones of fast-cub, with the same test episodes and four search trials each. A method that
  learns with the backbone sees 3,840 more images. MAML, fine-tuning, TIM and the generators have smaller budgets, which
  the file of leaderboard-mini gives.
datasets:
  mini: null
  cub: {train_on: null}
train:
  pretrain:
    epochs: 70
    loss: {turned: 0.375}
    augment: {crop: 0.3, jitter: 0.2}
    validation: false
