# What a pretrained backbone gives with few images: 400 views of ETH-80, tested on unseen objects. A frozen ResNet-18
# with a capsule head, beside a linear head and orthcaps_s from scratch. One recipe, tuned for none. It needs timm.
data:
  name: eth80
  path: data/eth80
  image_size: 64
  limit: {train: 400}

task:
  name: plain

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 20
    batch_size: 32
    learning_rate: 0.01
    weight_decay: 0.05
    augment: {shift: 2}
  variants:
    from scratch: {model: orthcaps_s}
    capsule head: {model: orthcaps_s, options: {backbone: resnet18.a1_in1k}}
    linear head: {model: cnn, options: {backbone: resnet18.a1_in1k, dense: []}}

ablations: {}

evaluate:
  only: [accuracy, corruption, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
