extends: thesis-table-5.1
description: >-
  Kozerawski's Figures 5.3 to 5.5: open-set methods against the number of known classes.
methods: [ProtoNet + CPH + threshold, ProtoNet + CPH + Meta-BCE, ProtoNet + CPH + Meta-BCE_C, ProtoNet + CPH + OCML]
test: {way: [2, 5, 10, 15]}
