extends: thesis-table-4.1
description: >-
  Kozerawski's Table 4.4 and Figure 4.2: ProtoNet with and without CPH, against the number of test classes.
methods: [ProtoNet, ProtoNet + CPH]
test: {way: [2, 5, 10, 15]}
