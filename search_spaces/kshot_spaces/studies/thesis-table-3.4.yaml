extends: thesis-table-3.1
description: >-
  Kozerawski's Table 3.4: one-class classification on CUB.
datasets: [{cub: {type: cub, path: CUB_200_2011}}]
