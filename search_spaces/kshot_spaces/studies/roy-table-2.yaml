extends: common/roy.yaml
description: >-
  Table 2 of Roy et al.: intra-class transfer on ImageNetFewShot.
datasets: [imagenet]
methods: [MN, PN, Hallucinator, Transfer]
baseline: Hallucinator
test: {tasks: [low_shot]}
