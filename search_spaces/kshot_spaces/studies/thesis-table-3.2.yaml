extends: thesis-table-3.1
description: >-
  Kozerawski's Table 3.2: Table 3.1, trained on the validation classes too.
grid: {train.classes: [train+val]}
