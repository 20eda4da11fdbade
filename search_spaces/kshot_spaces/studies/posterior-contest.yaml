name: posterior-contest
description: >-
  Posterior against the thesis's best methods, with the same backbone, training episodes, calibration and tests, on a
  budget for two cores: 600 small episodes, and 48 px in place of 84. The numbers are below the thesis's.
datasets:
  mini: {type: mini_imagenet, path: mini-imagenet, image_size: 48}
  cub: {type: cub, path: cub-cropped, image_size: 48}
  omniglot: {type: omniglot, path: omniglot}
backbone: conv64
train: {episodes: 600, way: 8, shot: 5, query: 5, validation: {count: 1, episodes: 300}}
methods:
  # These train jointly, each with a backbone of its own, as in the thesis.
  CPH: {prototypes: {type: cph, alpha: 0.75}}
  OCML: {rejector: {type: ocml, calibration: validation}}
  Meta-BCE: {rejector: {type: meta_bce, calibration: validation}}
  # The rest share ProtoNet's backbone.
  ProtoNet: {rejector: threshold}
  CPH + OCML, frozen:
    prototypes: {type: cph, alpha: 0.75, frozen: {episodes: 1000}}
    rejector: {type: ocml, calibration: validation, frozen: {episodes: 1000, lr: 0.003}}
  Centred cosine: {head: cosine, rejector: threshold}
  Posterior: {head: posterior, rejector: {type: posterior, calibration: validation}}
  Posterior, one calibration: {head: posterior, rejector: posterior}
test: {tasks: [closed_set, one_class, open_set], way: 5, shot: [1, 5], query: 15, unknown: 5, episodes: 1000}
seeds: 5
