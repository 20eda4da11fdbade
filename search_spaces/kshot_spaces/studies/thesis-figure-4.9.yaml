extends: thesis-table-4.1
description: >-
  Kozerawski's Figures 4.7 to 4.13: accuracy by class, and its distribution over episodes with and without noise on the
  support images.
methods: [ProtoNet, ProtoNet + CPH]
test: {episodes: 10000}
grid:
  test.noise: [{sigma: 0}, {sigma: 0.001}, {sigma: 0.01}, {sigma: 0.1}, {sigma: 1}, {sigma: 1, patch: 10}]
