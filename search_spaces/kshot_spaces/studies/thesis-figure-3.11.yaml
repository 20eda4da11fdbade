extends: thesis-figure-3.9
description: >-
  Kozerawski's Figures 3.11 and 3.12: one-class methods against N_train.
grid: {train.shot: null, train.way: [20, 25, 30]}
