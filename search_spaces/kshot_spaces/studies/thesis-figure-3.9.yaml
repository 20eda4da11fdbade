extends: thesis-table-3.1
description: >-
  Kozerawski's Figures 3.9 and 3.10: one-class methods against k_train.
methods: {CLEAR: null}
test: {shot: [1, 3, 5, 7, 9, 11, 13, 15]}
grid: {train.shot: [1, 3, 5, 7]}
