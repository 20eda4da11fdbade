extends: thesis-table-4.1
description: >-
  Kozerawski's Table 4.3: Table 4.1, trained on the validation classes too.
grid: {train.classes: [train+val]}
