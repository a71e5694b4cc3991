# The CapsNet paper's affine protocol on all of MNIST: digits placed at random on 40×40, and tested on affine digits.
# CapsNet and the CNN of its authors' code each have a quarter of their width. The pooling CNN has three convolutions,
# so that each feature sees a whole digit before it is pooled.
# Condition: every trial is stopped at 99% on validation. It takes about four core-hours, and plans no further seeds.
# Each variant was tried on validation for one epoch of 19,200 images at the rates 0.002, 0.005 and 0.015, and has its
# best. For all but the authors' CNN that is the highest. That CNN learned fastest, so it is given fewer epochs.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: placed
  canvas: 40

capsules: &capsules {preset: authors, conv_channels: 64, primary_types: 8}

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 6
    stop_at_accuracy: 0.99
    batch_size: 128
    optimiser: muon
    learning_rate: 0.015
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 0}  # The task moves the digits.
  variants:
    capsnet: {options: *capsules}
    shared votes: {model: capsnet, options: {<<: *capsules, iterations: 1, shared_weights: true}}
    authors' CNN:
      model: cnn
      options: {preset: authors, channels: [128, 64], dense: [256]}
      recipe: {learning_rate: 0.005, epochs: 4}
    pooling CNN:
      model: cnn
      options: {channels: [32, 32, 32], kernels: [5, 5, 5], strides: [2, 2, 1], head: pool, dense: [328, 192]}

ablations: {}

evaluate:
  comparisons:
    affine: {measure: affine_accuracy, variants: capsnet, baseline: authors' CNN, margin: 0.01}
    shared votes: {measure: affine_accuracy, variants: shared votes, baseline: capsnet, margin: 0.01}
    pooling: {measure: affine_accuracy, variants: pooling CNN, baseline: capsnet, margin: 0.01}
  looks: []
  affine: {images: 64}
  only: [accuracy, affine, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
