extends: common/roy.yaml
description: >-
  Figure 3 of Roy et al.: superclasses against each class's five nearest neighbours, on ImageNetFewShot.
datasets: [imagenet]
methods: [Hallucinator, Transfer, Transfer from neighbours]
baseline: Hallucinator
test: {tasks: [low_shot]}
