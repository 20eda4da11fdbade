extends: common/thesis.yaml
description: >-
  The main rows of Kozerawski's thesis and all that its claims need, beside a tuned, shot-matched ProtoNet and
  Posterior.
methods:
  - ProtoNet + threshold
  - Shot-matched ProtoNet:
      train: {shot: matched}
      rejector: threshold
      search:
        space: &tuned
          train.lr: {low: 1e-4, high: 1e-2, log: true}
          head.temperature: {low: 1, high: 128, log: true}
  - ProtoNet + CPH + threshold
  - Tuned CPH: {search: {space: {<<: *tuned, prototypes.alpha: {low: 0, high: 1}}}}
  - Posterior: {head: posterior, rejector: posterior}
  # Table 3.1. The first four share a backbone.
  - SVDD
  - OCSVM
  - Distance
  - CLEAR
  - OCML
  - Meta-BCE
  # Table 5.1, and the global classifier
  - ProtoNet + CPH + Meta-BCE
  - ProtoNet + CPH + OCML
  - ProtoNet + CPH + GC + threshold
  # The ends of k_train and N_train
  - ProtoNet at k_train 1: {train: {shot: 1}}
  - ProtoNet at k_train 7: {train: {shot: 7}}
  - ProtoNet at N_train 20: {train: {way: 20}}
baseline: ProtoNet + threshold
test: {tasks: [closed_set, one_class, open_set]}
search: {trials: 24, maximize: closed_set/5way-1shot/accuracy}
