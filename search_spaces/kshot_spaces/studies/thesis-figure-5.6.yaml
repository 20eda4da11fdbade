extends: thesis-table-5.1
description: >-
  Kozerawski's Figures 5.6 and 5.7: open-set methods against the number of unknown classes.
methods: [ProtoNet + CPH + threshold, ProtoNet + CPH + Meta-BCE, ProtoNet + CPH + Meta-BCE_C, ProtoNet + CPH + OCML]
grid: {test.unknown: [1, 2, 5, 10, 15]}
