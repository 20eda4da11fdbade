extends: thesis-table-4.1
description: >-
  Kozerawski's Figure 4.3: the four architectures of CPH's hξ in Table 4.5.
methods: [ProtoNet, ProtoNet + CPH]
test: {shot: [1, 3, 5, 7, 9, 11, 13, 15]}
grid: {prototypes.layers: [1, 2], prototypes.width: [500, 1000, 2000]}
