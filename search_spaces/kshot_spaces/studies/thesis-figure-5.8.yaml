extends: common/thesis.yaml
description: >-
  Kozerawski's Figure 5.8: open-set methods with and without the global classifier (GC).
datasets: [mini]
methods:
  - ProtoNet + CPH + threshold
  - ProtoNet + CPH + GC + threshold
  - ProtoNet + CPH + Meta-BCE
  - ProtoNet + CPH + GC + Meta-BCE
  - ProtoNet + CPH + Meta-BCE_C
  - ProtoNet + CPH + GC + Meta-BCE_C
  - ProtoNet + CPH + OCML
  - ProtoNet + CPH + GC + OCML
test: {tasks: [open_set], shot: [1, 3, 5, 7, 9, 11, 13, 15]}
