# A pilot of our own question: the thin models of claim-depth.yaml on half of CIFAR-10, where depth helps a CNN.
# The residual layers of the deep CNNs work on 8×8 maps, as the first capsule layers do. No variant had a search.
data:
  name: cifar10
  path: data
  limit: {train: 25000, val: 1000}

task:
  name: plain

thin_cnn: &thin_cnn {channels: [32, 64], strides: [2, 2], head: flatten, dense: []}

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 3
    batch_size: 64
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1, flip: true}
  variants:
    orthcaps_d: {options: {primary_types: 8}}
    no blocks: {model: orthcaps_d, options: {primary_types: 8, blocks: 0}}
    plain head: {model: cnn, options: *thin_cnn}
    two residual layers: {model: cnn, options: {<<: *thin_cnn, residual_layers: 2}}
    deep CNN: {model: cnn, options: {<<: *thin_cnn, residual_layers: 21}}
    full stem, plain head: {model: cnn, options: {<<: *thin_cnn, channels: [32, 48, 56, 64], strides: [2, 1, 2, 1]}}

ablations: {}

evaluate:
  comparisons:
    blocks: {variants: orthcaps_d, baseline: no blocks, margin: 0.01}
    depth:
      variants: [plain head, two residual layers, deep CNN, "full stem, plain head"]
      baseline: orthcaps_d
      margin: 0.01
  looks: [10]
  only: [accuracy, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
