extends: thesis-cpu-mini.yaml
description: >-
  The thesis's main rows on CUB, cropped to the bird, with the budget for two cores of thesis-cpu-mini.
datasets:
  mini: null
  cub: {type: cub, path: cub-cropped, image_size: 48}
methods:
  - ProtoNet + threshold
  - Shot-matched ProtoNet
  - ProtoNet + CPH + threshold
  - OCML
  - Meta-BCE
  - Posterior
  - CPH + frozen OCML
  - CPH + frozen Meta-BCE_C
