# The fast recipe. Each study adds its data set, its epochs and its sizes.
backbone: {type: conv64, pool: {type: second_order, blocks: 2}, average_flips: true}
train:
  episodes: 0
  pretrain:
    loss: {type: cross_entropy, hidden: 256}
    pool: mean
    optimizer: muon
    lr: 0.06
    momentum: 0.8
    adamw_lr: 0.005
    weight_decay: 0.05
    schedule: {type: linear, warmup: 0.05}
    augment: {crop: 0.6, flip: true, jitter: 0.1}
methods:
  Posterior: {head: {type: posterior, renormalise: true}, rejector: posterior}
test: {tasks: [closed_set, one_class, open_set], way: 5, shot: [1, 5], query: 15, episodes: 2000}
