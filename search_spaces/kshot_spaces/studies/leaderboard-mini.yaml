extends: fast-mini.yaml
description: >-
  Every baseline from the backbones of fast-mini, with the same test episodes and four search trials each, on
  miniImageNet and from there on CUB. A method that learns with the backbone sees 3,840 more images. MAML, fine-tuning,
  TIM and the generators have smaller budgets, which the study file gives.
datasets:
  cub: {type: cub, path: cub-cropped, train_on: mini}
backbone: {pool: {type: second_order, blocks: 1}, average_flips: false, large_maps: false}
train:
  way: 8
  shot: 2
  query: 6
  lr: 0.00005
  validation: {count: 1, episodes: 200}
test: {tasks: [closed_set, open_set], episodes: 600}
grid:
  test.imbalance: [null, 2]
search:
  maximize: closed_set/5way-2shot/accuracy
  sampler: grid
  trials: 4
  seeds: 1
  episodes: 400
  prune_below: 0
  space:
    backbone.pool: &read_outs [flatten, second_order]
baseline: Posterior
ranking: true

methods:
  # On the frozen backbone.
  Posterior:
    search: {space: {backbone.pool: *read_outs, head.renormalise: [false, true]}}
  SimpleShot:
    head: simpleshot
    test: {tasks: [closed_set]}
    search: {space: {backbone.pool: *read_outs, head.centre: [none, training]}}
    published:
      - {dataset: mini, shots: {1: 62.85, 5: 80.02}, note: ResNet-18}
      - {dataset: mini, imbalance: 2, shots: {1: 63.0, 5: 80.1}, note: ResNet-18}
  Baseline++:
    head: baseline_pp
    # Imbalance cannot change what an inductive method is expected to score, so only the two above are tested with it.
    test: &closed_set {tasks: [closed_set], imbalance: null}
    search: {space: {backbone.pool: *read_outs, head.centre: [none, training]}}
    published:
      - {dataset: mini, shots: {1: 48.24, 5: 66.43}, note: Conv-4}
      - {dataset: cub, shots: {1: 62.01, 5: 77.72}, note: "Conv-4, by MMFewShot, perhaps uncropped"}
  RFS, not distilled:
    head: {type: linear, normalise: true}
    test: *closed_set
    search: {space: {backbone.pool: *read_outs, head.c: [2, 20]}}
    published:
      - {dataset: mini, shots: {1: 47.97, 5: 65.88}, note: "Conv-4, by LibFewShot"}
  DeepBDC:
    backbone: {pool: bdc}
    head: {type: linear, normalise: true}
    test: *closed_set
    search: {space: {head.c: [0.3, 2, 10, 50]}}
    published:
      - {dataset: mini, shots: {1: 67.83, 5: 85.45}, note: "ResNet-12, distilled"}
      - {dataset: cub, shots: {1: 84.01, 5: 94.02}, note: "a ResNet, distilled, perhaps uncropped"}
  CPH:
    prototypes: {type: cph, frozen: {episodes: 300}}
    train: {shot: 20, query: 1}
    test: *closed_set
    search: {space: {backbone.pool: *read_outs, prototypes.alpha: [0.4, 0.75]}}
  # Their generators grow with the square of the features, so these two have a read-out of 544.
  Hallucinator:
    backbone: &few_features {pool: {type: second_order, group: 16}}
    augmenter: {type: hallucinator, frozen: {episodes: 200}}
    test: *closed_set
    search: &generator {space: {augmenter.n_aug: [6, 12], augmenter.frozen.lr: [0.001, 0.01]}}
  Intra-class transfer:
    backbone: *few_features
    augmenter: {type: intra_class_transfer, frozen: {episodes: 200}, regressor: {episodes: 200}}
    test: *closed_set
    search: *generator

  # With the backbone, on 60 episodes of 64 images.
  ProtoNet:
    train: &episodes {episodes: 60}
    rejector: &threshold {type: threshold, calibration: none}
    test: {imbalance: null}
    search:
      space:
        backbone.pool: *read_outs
        train.lr: &rates [0.00002, 0.0001]
        # The default temperatures suit the flattened maps. These suit vectors of length 1, and cost no trial.
        head.temperature: &for_unit_vectors {choices: [0.03], when: &unit_vectors {backbone.pool: second_order}}
    published:
      - {dataset: mini, shots: {1: 52.61, 5: 71.33}, note: "Conv-4, pre-trained by FEAT's authors"}
  Matching Networks:
    head: {type: matching, temperature: 0.04}
    train: *episodes
    test: *closed_set
    search: &joint {space: {backbone.pool: *read_outs, train.lr: *rates}}
  RelationNet:
    backbone: &small_maps {pool: flatten}
    head: relation
    train: *episodes
    test: *closed_set
    search: {space: {train.lr: [0.001, 0.004], head.width: [8, 64]}}
  PEELER:
    head: gaussian
    rejector: max_probability
    losses: [{type: open_set_entropy, unknown: 4}, global_classifier]
    train: {episodes: 60, query: 4}
    test: {imbalance: null}
    search:
      space: {backbone.pool: *read_outs, train.lr: *rates, head.temperature: {choices: [0.001], when: *unit_vectors}}
  Meta-Baseline:
    head: {type: meta_baseline, scale: 25}
    train: *episodes
    test: *closed_set
    search: *joint
    published:
      - {dataset: mini, shots: {1: 63.17, 5: 79.26}, note: ResNet-12}
      - {dataset: cub, shots: {1: 58.98, 5: 75.77}, note: "Conv-4, by MMFewShot, perhaps uncropped"}
  R2D2:
    head: {type: r2d2, normalise: true, penalty: 0.2}
    train: *episodes
    test: *closed_set
    search: *joint
    published:
      - {dataset: mini, shots: {1: 49.50, 5: 65.40}, note: Conv-4}
  MetaOptNet:
    head: {type: metaoptnet, normalise: true, centre: support, c: 1}
    train: *episodes
    test: *closed_set
    search: *joint
    published:
      - {dataset: mini, shots: {1: 62.64, 5: 78.63}, note: ResNet-12}
  FEAT:
    head: &feat {type: feat, width: 64}
    train: *episodes
    test: *closed_set
    search: *joint
    published:
      - {dataset: mini, shots: {1: 55.15, 5: 71.61}, note: Conv-4}
      - {dataset: cub, shots: {1: 68.87, 5: 82.90}, note: Conv-4}
  DN4:
    backbone: *small_maps
    head: dn4
    train: *episodes
    test: *closed_set
    search: {space: {head.centre: [none, support], train.lr: *rates}}
    published:
      - {dataset: mini, shots: {1: 51.24, 5: 71.02}, note: "Conv-4, with maps of 21 × 21"}
  FRN:
    backbone: *small_maps
    head: {type: frn, normalise: true, scale: 50}
    train: *episodes
    test: *closed_set
    search: {space: {head.penalty: [2, 8], train.lr: *rates}}
    published:
      - {dataset: mini, shots: {1: 66.45, 5: 82.83}, note: ResNet-12}
      - {dataset: cub, shots: {1: 73.48, 5: 88.43}, note: Conv-4}
  ANIL:
    head: {type: anil, centre: support}
    train: *episodes
    test: *closed_set
    search: *joint
    published:
      - {dataset: mini, shots: {1: 46.70, 5: 61.50}, note: Conv-4}

  # These train the network in every episode. They have a smaller budget: two trials, and fewer episodes and steps.
  MAML:
    head: {type: maml, steps: 3, test_steps: 3, lr: 0.001, batch_norm: running}
    train: &few_episodes {episodes: 12, episodes_per_step: 2, validation: {episodes: 30}}
    test: &few_tests {tasks: [closed_set], imbalance: null, episodes: 50}
    published:
      - {dataset: mini, shots: {1: 48.70, 5: 63.11}, note: "Conv-4, transductive"}
      - {dataset: cub, shots: {1: 60.32, 5: 77.03}, note: "Conv-4, by MMFewShot, perhaps uncropped"}
  MAML, first order:
    head: {type: maml, order: 1, steps: 3, test_steps: 3, lr: 0.001, batch_norm: running}
    train: *few_episodes
    test: *few_tests
  Fine-tuning:
    head: {type: finetune, steps: 4, lr: 0.0001}
    test: *few_tests

  # Transductive, on the frozen backbone.
  Soft k-means:
    head: soft_kmeans
    test: &with_imbalance {tasks: [closed_set]}
    search: {space: {backbone.pool: *read_outs, head.scale: [5, 15]}}
    published:
      - {dataset: mini, shots: {1: 84.04, 5: 89.14}, note: three ResNet-12s}
  BD-CSPN:
    head: bd_cspn
    test: *with_imbalance
    search: {space: {backbone.pool: *read_outs, head.centre: [training, episode]}}
    published:
      - {dataset: mini, shots: {1: 70.31, 5: 81.89}, note: WRN-28-10}
      - {dataset: mini, imbalance: 2, shots: {1: 67.0, 5: 80.2}, note: ResNet-18}
  LaplacianShot:
    head: laplacianshot
    test: *with_imbalance
    search: {space: {backbone.pool: *read_outs, head.smoothness: [0.2, 0.7]}}
    published:
      - {dataset: mini, shots: {1: 72.11, 5: 82.31}, note: ResNet-18}
      - {dataset: mini, imbalance: 2, shots: {1: 65.4, 5: 81.6}, note: ResNet-18}
  TIM:
    head: {type: tim, steps: 20, lr: 0.002}
    test: *with_imbalance
    search: {space: {backbone.pool: *read_outs, head.centre: [none, episode]}}
    published:
      - {dataset: mini, shots: {1: 73.9, 5: 85.0}, note: ResNet-18}
      - {dataset: mini, imbalance: 2, shots: {1: 67.3, 5: 79.8}, note: ResNet-18}
      - {dataset: cub, train_on: mini, shots: {5: 71.0}, note: "ResNet-18, on whole images"}
  α-TIM:
    head: {type: tim, alpha: 2, steps: 20, lr: 0.002}
    test: {tasks: [closed_set], imbalance: 2}  # so its search has imbalanced queries too
    search: {space: {backbone.pool: *read_outs, head.alpha: [2, 7]}}
    published:
      - {dataset: mini, imbalance: 2, shots: {1: 67.4, 5: 82.5}, note: ResNet-18}
  PT-MAP:
    head: pt_map
    test: *with_imbalance
    search: {space: {backbone.pool: *read_outs, head.power: [0.5, 1]}}
    published:
      - {dataset: mini, shots: {1: 82.92, 5: 88.82}, note: WRN-28-10}
      - {dataset: mini, imbalance: 2, shots: {1: 60.1, 5: 67.1}, note: ResNet-18}
      - {dataset: cub, shots: {1: 91.55, 5: 93.99}, note: "WRN-28-10, perhaps uncropped"}

  # Open-set. Only the AUROC is ranked, so none is calibrated.
  Nearest neighbours:
    head: simpleshot
    rejector: {type: knn, calibration: none}
    test: &open_set {tasks: [open_set]}
    search:
      maximize: &auroc open_set/5way-2shot/auroc
      space: {backbone.pool: *read_outs, rejector.centre: [none, training]}
  SnaTCHer:
    head: *feat
    rejector: {type: snatcher, calibration: none}
    train: *episodes
    test: {tasks: [open_set], episodes: 200}
    search: {maximize: *auroc, space: {backbone.pool: *read_outs, train.lr: *rates}}
    published:
      - {dataset: mini, task: open_set, shots: {1: 69.39, 5: 77.36}, note: ResNet-12}
  OSLO:
    rejector: {type: oslo, calibration: none}
    test: *open_set
    search: {maximize: *auroc, space: {backbone.pool: *read_outs, rejector.class_temperature: [0.1, 0.2]}}
  OCML:
    rejector: {type: ocml, frozen: {episodes: 300}}
    train: {shot: 3}
    test: *open_set
    search: {maximize: *auroc, space: {backbone.pool: *read_outs, rejector.frozen.lr: [0.001, 0.02]}}
  Meta-BCE:
    rejector: meta_bce
    train: *episodes
    test: *open_set
    search:
      maximize: *auroc
      space:
        backbone.pool: *read_outs
        train.lr: *rates
        head.temperature: *for_unit_vectors
        rejector.temperature: *for_unit_vectors
  OpenMax:
    head: simpleshot
    rejector: openmax
    test: *open_set
    search: {maximize: *auroc, space: {backbone.pool: *read_outs, rejector.ranks: [2, 5]}}
  One-class SVM:
    rejector: ocsvm
    test: *open_set
    search: {maximize: *auroc, space: {backbone.pool: *read_outs, rejector.nu: [0.1, 0.9]}}
