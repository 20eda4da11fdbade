extends: common/thesis.yaml
description: >-
  Kozerawski's Table 3.1: one-class classification on miniImageNet.
datasets: [mini]
methods: [Deep SVDD, SVDD, OCSVM, Distance, CLEAR, OCML, Meta-BCE]
baseline: Distance
test: {tasks: [one_class]}
