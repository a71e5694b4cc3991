# Entmax against softmax in the authors' OrthCaps-S, on all of MNIST.
# Condition: both have a mean test accuracy of 99.4% or more. The claimed gain, 0.07 points, is too small to detect, so
# the result is the upper end of the interval. Both have the recipe of mnist-orthcaps.yaml, with five epochs, and no
# search.
# Free weights were planned as a third variant. Their first seed diverged at this rate, to 10% on validation, so they
# were moved to claim-orthogonal-mnist.yaml before any test score was seen.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 5
    batch_size: 128
    optimiser: muon
    learning_rate: 0.015
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1, rotate: 10, scale: 0.1}
  variants:
    orthcaps_s: {options: {preset: authors}}
    softmax: {model: orthcaps_s, options: {preset: authors, alpha: 1}}

ablations: {}

evaluate:
  comparisons:
    entmax: {variants: orthcaps_s, baseline: softmax}
  looks: [10]
  margin: 0.001
  routing: {images: 256, uniform_images: 1000}
  redundancy: {images: 256}
  only: [accuracy, cost, redundancy, routing]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
