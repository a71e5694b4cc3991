# The preset `cifar10` of OrthCaps-D, against OrthCaps-S, a CNN of its size, and itself without its blocks.
# Aim: a point ahead of OrthCaps-S, and within a point of the CNN. All share one recipe, which had no search.
# The preset was chosen on validation, with a seed that is not among these. docs/claims.md has that search.
data:
  name: cifar10
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [10, 11, 12, 13, 14]
  recipe:
    epochs: 4
    batch_size: 128
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 2, flip: true}
  variants:
    orthcaps_d: {options: {preset: cifar10}}
    no blocks: {model: orthcaps_d, options: {preset: cifar10, blocks: 0}}
    orthcaps_s: {options: {preset: cifar10}}
    cnn: {options: {strides: [1, 2, 1, 2, 1], match: orthcaps_d, match_options: {preset: cifar10}}}

ablations: {}

evaluate:
  only: [accuracy]
  comparisons:
    OrthCaps-S: {variants: orthcaps_d, baseline: orthcaps_s, margin: 0.01}
    CNN: {variants: orthcaps_d, baseline: cnn, margin: 0.01}
    blocks: {variants: orthcaps_d, baseline: no blocks, margin: 0.01}
  looks: []

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
