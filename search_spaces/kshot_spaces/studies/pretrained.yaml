name: pretrained
description: >-
  For a few classes of one's own photos, without a GPU: a frozen ResNet-18 that was pre-trained on ImageNet, with
  posterior. It trains nothing, and downloads 47 MB of weights from Hugging Face.
datasets:
  photos: {type: folder, path: photos}
backbone: {type: timm, model: resnet18.a1_in1k}
methods:
  Posterior: {head: posterior, rejector: posterior}
  ProtoNet: {head: protonet, rejector: threshold}
test: {tasks: [closed_set, one_class, open_set], way: 5, shot: [1, 5], query: 15, episodes: 500}
seeds: 5
