# Orthogonal against free weights in the authors' OrthCaps-S, on all of MNIST.
# Condition: both have a mean test accuracy of 99.4% or more. The claimed gain, 0.02 points, is too small to detect, so
# the result is the upper end of the interval.
# Both had the same search on validation, with one seed: the rates 0.00604, 0.00674 and 0.00845, of which the last was
# ahead after one epoch and went on. At 0.015 free weights had diverged. After eight epochs both were only just at
# 99.4%, so the study has twelve.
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
    orthcaps_s: {options: {preset: authors}}
    free weights: {model: orthcaps_s, options: {preset: authors, orthogonal: false}}

ablations: {}

evaluate:
  comparisons:
    orthogonal: {variants: orthcaps_s, baseline: free weights, margin: 0.001}
  looks: [10]
  redundancy: {images: 256}
  only: [accuracy, cost, redundancy]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto

settled:
  - {comparison: orthogonal, setting: orthcaps_s, seeds: 10}
