extends: common/thesis.yaml
description: >-
  Kozerawski's Table 5.1: open-set classification on miniImageNet, with five unknown classes.
datasets: [mini]
methods:
  - ProtoNet + OpenMax
  - PEELER
  - OCML ensemble
  - ProtoNet + CPH + threshold
  - ProtoNet + CPH + Meta-BCE
  - ProtoNet + CPH + Meta-BCE_C
  - ProtoNet + CPH + OCML
  - RelationNet + CPH + threshold
  - RelationNet + CPH + Meta-BCE
  - RelationNet + CPH + Meta-BCE_C
  - RelationNet + CPH + OCML
  - Gaussian + CPH + threshold
  - Gaussian + CPH + Meta-BCE
  - Gaussian + CPH + Meta-BCE_C
  - Gaussian + CPH + OCML
baseline: ProtoNet + CPH + threshold
test: {tasks: [open_set]}
