# What the studies of Kozerawski's thesis share. Each takes some of these data sets and methods, so a label means the
# same in all of them. The thesis states no number of episodes, optimiser or α: docs/studies.md gives these readings.
datasets:
  mini: {type: mini_imagenet, path: mini-imagenet}
  cub: {type: cub, path: CUB_200_2011}
backbone: conv64
train: {episodes: 20000, way: 30, shot: 5, query: 15, schedule: step, validation: {count: 10}}
methods:
  # Chapter 3. Each trains with the global classifier (GC) and the closed-set classifier (CSC), which is the head.
  Deep SVDD: {rejector: deep_svdd, losses: &gc [global_classifier]}
  SVDD: {rejector: svdd, losses: *gc}
  OCSVM: {rejector: ocsvm, losses: *gc}
  Distance: {rejector: &threshold {type: threshold, calibration: training}, losses: *gc}
  CLEAR: {rejector: clear, losses: *gc}
  OCML: {rejector: ocml, losses: *gc}
  Meta-BCE: {rejector: meta_bce, losses: *gc}
  OCML with CSC only: {rejector: ocml}
  OCML with GC only: {head: {weight: 0}, rejector: ocml, losses: *gc}
  Meta-BCE with CSC only: {rejector: meta_bce}
  Meta-BCE with GC only: {head: {weight: 0}, rejector: meta_bce, losses: *gc}
  # Chapter 4
  ProtoNet: {head: protonet}
  ProtoNet + GC: {losses: *gc}
  ProtoNet + CPH: {prototypes: &cph {type: cph, alpha: 0.75}}
  ProtoNet + CPH + GC: {prototypes: *cph, losses: *gc}
  RelationNet: {head: relation}
  RelationNet + CPH: {head: relation, prototypes: *cph}
  Gaussian: {head: gaussian}
  Gaussian + CPH: {head: gaussian, prototypes: *cph}
  Model Regression Networks: {head: model_regression}
  OCML ensemble: {head: ocml, rejector: ocml}
  ProtoNet + CPH on Conv64: {prototypes: *cph}
  ProtoNet + CPH on ResNet-12: {prototypes: *cph, backbone: resnet12}
  ProtoNet + CPH on ResNet-18: {prototypes: *cph, backbone: {type: resnet18, stem: small}}
  # Chapter 5
  ProtoNet + OpenMax: {rejector: {type: openmax, leave_one_out: false}}
  PEELER: {head: gaussian, rejector: max_probability, losses: [open_set_entropy, global_classifier]}
  ProtoNet + CPH + threshold: {prototypes: *cph, rejector: *threshold}
  ProtoNet + CPH + Meta-BCE: {prototypes: *cph, rejector: meta_bce}
  ProtoNet + CPH + Meta-BCE_C: {prototypes: *cph, rejector: meta_bce_c}
  ProtoNet + CPH + OCML: {prototypes: *cph, rejector: ocml}
  RelationNet + CPH + threshold: {head: relation, prototypes: *cph, rejector: *threshold}
  RelationNet + CPH + Meta-BCE: {head: relation, prototypes: *cph, rejector: meta_bce}
  RelationNet + CPH + Meta-BCE_C: {head: relation, prototypes: *cph, rejector: meta_bce_c}
  RelationNet + CPH + OCML: {head: relation, prototypes: *cph, rejector: ocml}
  Gaussian + CPH + threshold: {head: gaussian, prototypes: *cph, rejector: *threshold}
  Gaussian + CPH + Meta-BCE: {head: gaussian, prototypes: *cph, rejector: meta_bce}
  Gaussian + CPH + Meta-BCE_C: {head: gaussian, prototypes: *cph, rejector: meta_bce_c}
  Gaussian + CPH + OCML: {head: gaussian, prototypes: *cph, rejector: ocml}
  ProtoNet + CPH + GC + threshold: {prototypes: *cph, rejector: *threshold, losses: *gc}
  ProtoNet + CPH + GC + Meta-BCE: {prototypes: *cph, rejector: meta_bce, losses: *gc}
  ProtoNet + CPH + GC + Meta-BCE_C: {prototypes: *cph, rejector: meta_bce_c, losses: *gc}
  ProtoNet + CPH + GC + OCML: {prototypes: *cph, rejector: ocml, losses: *gc}
  # For the claims
  ProtoNet + threshold: {rejector: *threshold}
  Tuned CPH: {prototypes: *cph, rejector: threshold}
test: {way: 5, shot: [1, 5], query: 15, unknown: 5, episodes: 1000}
seeds: 5
