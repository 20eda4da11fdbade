extends: common/roy.yaml
description: >-
  Table 1 of Roy et al.: intra-class transfer on miniImageNet, beside its baselines on the same ResNet-12 features.
datasets: [mini]
backbone: resnet12
methods: [PN, Hallucinator, {Transfer: {augmenter: {superclasses: 5}}}]
baseline: Hallucinator
