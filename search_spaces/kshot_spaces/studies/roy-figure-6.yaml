extends: common/roy.yaml
description: >-
  Figure 6 of Roy et al.: the regressor, the tree's balance, the number of superclasses and the classes in the tree, on
  ImageNetFewShot at one shot.
datasets: [imagenet]
methods:
  - Hallucinator
  - Transfer
  - Transfer without the regressor
  - Transfer with an unbalanced tree
  - Transfer with 50 superclasses
  - Transfer with 100 superclasses
  - Transfer with a tree of base classes
baseline: Transfer
test: {tasks: [low_shot], shot: 1}
