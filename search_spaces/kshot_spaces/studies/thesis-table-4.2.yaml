extends: common/thesis.yaml
description: >-
  Kozerawski's Table 4.2: ProtoNet with CPH on three backbones, each pre-trained as in FEAT.
datasets: [mini]
train:
  way: 5
  lr: 1e-4
  pretrain: {epochs: 100, augment: {crop: 0.08, flip: true, jitter: 0.4}}
methods: [ProtoNet + CPH on Conv64, ProtoNet + CPH on ResNet-12, ProtoNet + CPH on ResNet-18]
