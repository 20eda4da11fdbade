description: >-
  The number of superclasses of intra_class_transfer, for a data set with tens of base classes. Roy et al. chose 5 for
  miniImageNet.
space:
  augmenter.superclasses: {low: 2, high: 20, log: true}
