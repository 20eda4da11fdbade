extends: thesis-table-4.1
description: >-
  Kozerawski's Table 4.6: closed-set classification on CUB. It holds the thesis's own rows of Table 4.7.
datasets: [{cub: {type: cub, path: CUB_200_2011}}]
