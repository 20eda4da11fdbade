extends: common/roy.yaml
description: >-
  Table 3 of Roy et al.: intra-class transfer on ImageNet-LT.
datasets: [imagenet-lt]
methods: [PN, Transfer]
baseline: PN
test: {tasks: [long_tail]}
