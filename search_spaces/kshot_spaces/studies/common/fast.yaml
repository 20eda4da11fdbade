# The fast recipe. Each study adds its epochs and its sizes.
datasets:
  mini: {type: mini_imagenet, path: mini-imagenet}
backbone: {type: conv64, pool: {type: second_order, blocks: 2}, average_flips: true}
train:
  episodes: 0
  pretrain:
    loss: {type: cross_entropy, hidden: 256}
    pool: mean
    optimizer: muon
    # These four are the winners of fast-search, rounded.
    batch: 192
    lr: 0.055
    momentum: 0.76
    adamw_lr: 0.003
    weight_decay: 0.05
    schedule: {type: linear, warmup: 0.05}
    augment: {crop: 0.7, flip: true, jitter: 0.1}
methods:
  Posterior:
    head: {type: posterior, renormalise: true}
    rejector: {type: posterior, temperature: 4}
test: {tasks: [closed_set, one_class, open_set], way: 5, shot: [1, 5], query: 15, episodes: 2000}
