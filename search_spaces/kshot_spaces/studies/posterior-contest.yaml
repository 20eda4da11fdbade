extends: thesis-cpu-mini.yaml
description: >-
  Posterior against the thesis's best methods, with the same backbone, training episodes, calibration and tests. It has
  the budget for two cores of thesis-cpu-mini, and shares its backbones.
datasets:
  cub: {type: cub, path: cub-cropped, image_size: 48}
methods:
  - Posterior: {rejector: {calibration: validation}}
  # These train jointly, each with a backbone of its own, as in the thesis.
  - CPH: {prototypes: {type: cph, alpha: 0.75}}
  - OCML: {rejector: {calibration: validation}}
  - Meta-BCE: {rejector: {calibration: validation}}
  # The rest share Posterior's backbone.
  - ProtoNet: {rejector: threshold}
  - CPH + OCML, frozen:
      prototypes: {type: cph, alpha: 0.75, frozen: {episodes: 1000}}
      rejector: {type: ocml, calibration: validation, frozen: {episodes: 1000, lr: 0.003}}
  - Centred cosine: {head: cosine, rejector: threshold}
  - Posterior, one calibration: {head: posterior, rejector: posterior}
baseline: Posterior
