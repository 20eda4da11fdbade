extends: common/thesis.yaml
description: >-
  Kozerawski's Table 4.1: closed-set classification on miniImageNet, with and without CPH.
datasets: [mini]
methods:
  - ProtoNet
  - ProtoNet + CPH
  - RelationNet
  - RelationNet + CPH
  - Gaussian
  - Gaussian + CPH
  - Model Regression Networks
  - OCML ensemble
baseline: ProtoNet
