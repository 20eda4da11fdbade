extends: posterior-contest.yaml
description: >-
  posterior-contest on Omniglot. OCML and Meta-BCE train without the global classifier, which holds them back where there
  are thousands of training classes and so few episodes.
datasets:
  mini: null
  cub: null
  omniglot: {type: omniglot, path: omniglot}
methods:
  OCML: {losses: []}
  Meta-BCE: {losses: []}
