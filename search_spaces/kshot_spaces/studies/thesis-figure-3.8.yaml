extends: common/thesis.yaml
description: >-
  Kozerawski's Figure 3.8: OCML and Meta-BCE with the global classifier (GC), the closed-set classifier (CSC) or both.
datasets: [mini]
methods: [OCML, OCML with CSC only, OCML with GC only, Meta-BCE, Meta-BCE with CSC only, Meta-BCE with GC only]
test: {tasks: [one_class], shot: [1, 3, 5, 7, 9, 11, 13, 15]}
