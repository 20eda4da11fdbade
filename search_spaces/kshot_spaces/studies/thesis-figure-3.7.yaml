extends: thesis-table-3.1
description: >-
  Kozerawski's Figure 3.7: the four architectures of OCML's gθ in Table 3.3.
methods: [OCML]
test: {shot: [1, 3, 5, 7, 9, 11, 13, 15]}
grid: {rejector.layers: [1, 2], rejector.width: [100, 500, 1000]}
