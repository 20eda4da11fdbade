extends: thesis-figure-5.9
description: >-
  Kozerawski's Figures 5.12 to 5.14: open-set methods against N_train.
grid: {train.shot: null, train.way: [20, 25, 30]}
