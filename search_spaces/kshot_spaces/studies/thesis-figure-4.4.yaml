extends: common/thesis.yaml
description: >-
  Kozerawski's Figure 4.4: ProtoNet and CPH, with and without the global classifier (GC).
datasets: [mini]
methods: [ProtoNet, ProtoNet + GC, ProtoNet + CPH, ProtoNet + CPH + GC]
baseline: ProtoNet
test: {shot: [1, 3, 5, 7, 9, 11, 13, 15]}
