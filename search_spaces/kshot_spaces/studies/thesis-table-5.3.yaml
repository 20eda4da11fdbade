extends: thesis-table-5.1
description: >-
  Kozerawski's Table 5.3: open-set classification on CUB, with five unknown classes.
datasets: [{cub: {type: cub, path: CUB_200_2011}}]
