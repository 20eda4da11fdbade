extends: thesis-table-5.1
description: >-
  Kozerawski's Figures 5.9 to 5.11: open-set methods against k_train.
methods: [ProtoNet + CPH + Meta-BCE, ProtoNet + CPH + Meta-BCE_C, ProtoNet + CPH + OCML]
test: {shot: [1, 3, 5, 7, 9, 11, 13, 15]}
grid: {train.shot: [1, 3, 5, 7]}
