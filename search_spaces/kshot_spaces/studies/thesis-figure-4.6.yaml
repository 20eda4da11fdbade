extends: thesis-table-4.1
description: >-
  Kozerawski's Figure 4.6: ProtoNet with and without CPH, against N_train.
methods: [ProtoNet, ProtoNet + CPH]
test: {shot: [1, 3, 5, 7, 9, 11, 13, 15]}
grid: {train.way: [20, 25, 30]}
