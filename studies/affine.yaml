# The CapsNet paper's affine protocol at full width: train on digits placed at random on 40×40, stop every model at
# 99.2% on validation, and test on affine digits. The CNN is the baseline of the authors' code. Shared votes follow Gu
# and Tresp (arXiv 1911.07968). Sized for a GPU.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: placed
  canvas: 40

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 100
    stop_at_accuracy: 0.992
    batch_size: 128
    optimiser: adam
    learning_rate: 0.001
    schedule: exponential
    weight_decay: 0
    augment: {shift: 0}  # The task moves the digits.
  variants:
    capsnet: {}
    shared votes: {model: capsnet, options: {shared_weights: true, routing: uniform}}
    authors' CNN: {model: cnn, options: {preset: authors}}
    pooling CNN: {model: cnn, options: {preset: authors, head: pool}}

ablations: {}

evaluate:
  comparisons:
    affine: {measure: affine_accuracy, variants: capsnet, baseline: authors' CNN, margin: 0.01}
    shared votes: {measure: affine_accuracy, variants: shared votes, baseline: capsnet, margin: 0.01}
    pooling: {measure: affine_accuracy, variants: pooling CNN, baseline: capsnet, margin: 0.01}
  looks: [10]
  affine:
    images: 1000
    affnist: null  # The path of affNIST's test.mat or test_batches, to score the official digits too.
  only: [accuracy, affine, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
