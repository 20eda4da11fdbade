# What the studies of Roy et al. (2020) share. docs/studies.md says which of these settings the paper leaves open.
datasets:
  mini: {type: mini_imagenet, path: mini-imagenet}
  imagenet: {type: imagenet_fewshot, path: imagenet}
  imagenet-lt: {type: imagenet_lt, path: imagenet}
backbone: resnet10
train:
  episodes: 0
  pretrain:
    epochs: 90
    batch: 256
    optimizer: sgd
    lr: 0.1
    weight_decay: 1e-4
    augment: {crop: 0.08, flip: true, jitter: 0.4}
methods:
  MN: {head: matching}
  PN: {head: protonet}
  Hallucinator:
    augmenter:
      type: hallucinator
      frozen: &generator {episodes: 60000, weight_decay: 1e-4, schedule: {type: step, every: 20000, factor: 0.2}}
  Transfer: {augmenter: &transfer {type: intra_class_transfer, superclasses: 78, frozen: *generator}}
  Transfer from neighbours: {augmenter: {<<: *transfer, tree: neighbours, neighbours: 5}}
  Transfer without the regressor: {augmenter: {<<: *transfer, regressor: false}}
  Transfer with an unbalanced tree: {augmenter: {<<: *transfer, tree: unbalanced}}
  Transfer with 50 superclasses: {augmenter: {<<: *transfer, superclasses: 50}}
  Transfer with 100 superclasses: {augmenter: {<<: *transfer, superclasses: 100}}
  Transfer with a tree of base classes: {augmenter: {<<: *transfer, tree: base}}
seeds: 5
