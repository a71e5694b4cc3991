# Every family of routing in two capsule layers on one stem, against couplings that are uniform throughout training.
# Two fifths of CIFAR-10.
data:
  name: cifar10
  path: data
  limit: {train: 20000, val: 1000}

task:
  name: plain

small: &small {stem_strides: [2, 1, 2, 2], primary_types: 8, blocks: 1, class_dim: 8}

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 2
    batch_size: 64
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1, flip: true}
  variants:
    uniform: {model: orthcaps_s, options: {<<: *small, routing: uniform}}
    dynamic: {model: orthcaps_s, options: {<<: *small, routing: dynamic}}
    attention: {model: orthcaps_s, options: *small}
    EM: {model: orthcaps_s, options: {<<: *small, routing: em}}
    self-routing: {model: orthcaps_s, options: {<<: *small, routing: self_routing}}
    inverted attention: {model: orthcaps_s, options: {<<: *small, routing: inverted_attention}}
    # The control for routing as such: the same stem, and a convolution and a linear layer in place of the capsules.
    plain head:
      model: cnn
      options:
        {channels: [32, 48, 56, 64], strides: [2, 1, 2, 2], residual_layers: 1, residual_norm: false, head: flatten, dense: []}

ablations: {}

evaluate:
  comparisons:
    routing:
      variants: [dynamic, attention, EM, self-routing, inverted attention, plain head]
      baseline: uniform
      margin: 0.01
  only: [accuracy, corruption, cost, routing]
  routing: {uniform_images: 2000}

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
