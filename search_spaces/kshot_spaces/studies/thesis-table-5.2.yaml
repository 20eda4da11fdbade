extends: thesis-table-5.1
description: >-
  Kozerawski's Table 5.2: Table 5.1, trained on the validation classes too.
grid: {train.classes: [train+val]}
