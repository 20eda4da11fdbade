description: A data set of your own, read by digits.py beside this file.
datasets:
  digits: {type: "digits:Digits", image_size: 16, per_class: 60, val_classes: 3, test_classes: 3}
train: {episodes: 20, way: 4, shot: 5, query: 5}
methods:
  ProtoNet: {head: protonet}
test: {way: 3, shot: [1, 5], episodes: 200}
