# kshot run examples/every-method.yaml --data PATH/TO/omniglot
name: every-method
description: >-
  How to write each method of the thesis. The budget only shows that they run.
datasets:
  omniglot: {type: omniglot, path: omniglot}
backbone: conv64
train: {episodes: 100, way: 10, shot: 5, query: 5, validation: {count: 1}}
methods:
  ProtoNet: {rejector: {type: threshold, calibration: training}}
  ProtoNet, plain distance: {head: {type: protonet, distance: plain}, rejector: max_probability}
  ProtoNet, shot-matched: {train: {shot: matched}, rejector: threshold}
  ProtoNet, pre-trained: {train: {pretrain: {epochs: 0.1}}, rejector: threshold}
  ProtoNet, on train + val: {train: {classes: train+val}, rejector: threshold}
  ProtoNet + CPH + Meta-BCE: {prototypes: cph, rejector: meta_bce}
  ProtoNet + CPH + Meta-BCE_C: {prototypes: cph, rejector: meta_bce_c}
  RelationNet + CPH + OCML: {head: relation, prototypes: cph, rejector: ocml}
  Gaussian + CPH: {head: gaussian, prototypes: cph, rejector: threshold}
  PEELER: {head: gaussian, rejector: max_probability, losses: [open_set_entropy, global_classifier]}
  OCML ensemble: {head: ocml, rejector: ocml}
  OCML, global classifier only:
    head: {type: protonet, weight: 0}
    rejector: ocml
    losses: [global_classifier]
    train: {validation: {maximize: one_class/1way-1shot/auroc}}
  Model Regression Networks: {head: {type: model_regression, frozen: {episodes: 500}}}
  CLEAR: {rejector: {type: clear, frozen: {episodes: 500}}}
  OCSVM: {rejector: ocsvm}
  SVDD: {rejector: svdd}
  Deep SVDD: {rejector: deep_svdd}
  OpenMax: {rejector: openmax}
  Centred cosine: {head: cosine, rejector: threshold}
  Posterior: {head: posterior, rejector: posterior}
test: {tasks: [closed_set, one_class, open_set], way: 5, shot: [1, 5], query: 15, episodes: 200}
seeds: 2
