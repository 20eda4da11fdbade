extends: thesis-claims.yaml
description: >-
  The thesis's main rows and both papers' claims on miniImageNet, cut down for two cores: 1,000 small episodes, 48 px in
  place of 84, and no search. The numbers are below the thesis's, and the verdicts provisional.
datasets:
  - mini: {image_size: 48}
train: {episodes: 1000, way: 8, query: 5, schedule: cosine, validation: {count: 1}}
methods:
  - ProtoNet + threshold
  - Shot-matched ProtoNet
  - ProtoNet + CPH + threshold
  - OCML
  - Meta-BCE
  - Posterior
  # On the backbone of ProtoNet + CPH. The thesis trains these rejectors with it.
  - CPH + frozen OCML: {prototypes: &cph {type: cph, alpha: 0.75}, rejector: {type: ocml, frozen: true}}
  - CPH + frozen Meta-BCE_C: {prototypes: *cph, rejector: {type: meta_bce_c, frozen: true}}
  # These share a backbone, which has the global classifier.
  - Distance
  - SVDD
  - OCSVM
  - CLEAR
  # On ProtoNet's backbone
  - ProtoNet + OpenMax: {rejector: {type: openmax, leave_one_out: false}}
  - Model Regression Networks: {head: model_regression}
  - Hallucinator: {augmenter: hallucinator}
  - Transfer: {augmenter: {type: intra_class_transfer, superclasses: 5}}
  # 8 is to 12 as the thesis's 20 is to 30.
  - ProtoNet at N_train 12: {train: {way: 12}}
search: null
