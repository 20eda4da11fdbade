description: >-
  The number of superclasses of intra_class_transfer, for a data set with hundreds of base classes. Roy et al. tried 50,
  78 and 100 on ImageNet.
space:
  augmenter.superclasses: {low: 20, high: 150, log: true}
