# The first author's OrthCaps-S on MNIST, where θ=0.7 does remove whole maps, beside no pruning and random pruning.
# Condition: all have a mean test accuracy of 99.4% or more. θ=0.7 is the orthcaps_s of claim-orthogonal-mnist.yaml, and
# the controls share its recipe. Random pruning removes the share that θ=0.7 removes on validation, to the nearest map.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 12
    batch_size: 128
    optimiser: muon
    learning_rate: 0.00845
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1, rotate: 10, scale: 0.1}
  variants:
    θ=0.7: {model: orthcaps_s, options: {preset: authors}}
    no pruning: {model: orthcaps_s, options: {preset: authors, prune_threshold: "off", prune_scope: position}}
    random pruning: {model: orthcaps_s, options: {preset: authors, prune_threshold: "off", prune_share: 0.375}}

ablations: {}

evaluate:
  comparisons:
    pruning: {variants: θ=0.7, baseline: no pruning, margin: 0.001}
    pruning at random: {variants: θ=0.7, baseline: random pruning, margin: 0.001}
  looks: [10]
  redundancy: {images: 256}
  only: [accuracy, cost, redundancy]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto

settled:
  - {comparison: pruning, setting: θ=0.7, seeds: 10}
  - {comparison: pruning at random, setting: θ=0.7, seeds: 10}
