# The 21 capsule layers of orthcaps_d, at half their width, on a thin stem of two convolutions and a full one of four.
# The controls have no such layers, or 21 plain convolutions with shortcuts. A quarter of Fashion-MNIST.
data:
  name: fashion-mnist
  path: data
  limit: {train: 15000, val: 1000}

task:
  name: plain

thin: &thin {primary_types: 8}
full: &full {primary_types: 8, stem_channels: [32, 48, 56, 64], stem_strides: [2, 1, 2, 1]}
thin_cnn: &thin_cnn {channels: [32, 64], strides: [2, 2], head: flatten, dense: []}
full_cnn: &full_cnn {channels: [32, 48, 56, 64], strides: [2, 1, 2, 1], head: flatten, dense: []}

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 2
    batch_size: 64
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1}
  variants:
    orthcaps_d: {options: *thin}
    no blocks: {model: orthcaps_d, options: {<<: *thin, blocks: 0}}
    plain head: {model: cnn, options: *thin_cnn}
    deep CNN: {model: cnn, options: {<<: *thin_cnn, residual_layers: 21, residual_norm: false}}
    gain 1: {model: orthcaps_d, options: {<<: *thin, block_gain: 1}}
    free weights: {model: orthcaps_d, options: {<<: *thin, orthogonal: false}}
    full stem: {model: orthcaps_d, options: *full}
    full stem, no blocks: {model: orthcaps_d, options: {<<: *full, blocks: 0}}
    full stem, plain head: {model: cnn, options: *full_cnn}

ablations: {}

evaluate:
  comparisons:
    depth: {variants: [orthcaps_d, no blocks, deep CNN, gain 1], baseline: plain head, margin: 0.01}
    depth on a full stem:
      variants: [full stem, "full stem, no blocks"]
      baseline: full stem, plain head
      margin: 0.01
    orthogonal: {variants: orthcaps_d, baseline: free weights, margin: 0.0025}
  only: [accuracy, corruption, cost, redundancy, routing]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
