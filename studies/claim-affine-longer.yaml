# claim-affine.yaml on all of MNIST and at twice the width, with the CNN of the CapsNet authors' code cut to a quarter
# of its own.
# Condition: every trial is stopped at 99% on validation. Whether ten epochs get there is not yet known.
# Before it runs, give every variant the same grid, `capsmodels sweep --variant NAME --seeds 0
# recipe.learning_rate=0.002,0.005,0.015 recipe.epochs=1`, and copy each one's best rate here.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: placed
  canvas: 40

capsules: &capsules {preset: authors, conv_channels: 64, primary_types: 8}
plain: &plain {preset: authors, channels: [128, 64], dense: [256]}

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 10
    stop_at_accuracy: 0.99
    batch_size: 128
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 0}  # The task moves the digits.
  variants:
    capsnet: {options: *capsules}
    shared votes: {model: capsnet, options: {<<: *capsules, iterations: 1, shared_weights: true}}
    authors' CNN: {model: cnn, options: *plain}
    pooling CNN: {model: cnn, options: {<<: *plain, head: pool}}

ablations: {}

evaluate:
  comparisons:
    affine: {measure: affine_accuracy, variants: capsnet, baseline: authors' CNN, margin: 0.01}
    shared votes: {measure: affine_accuracy, variants: shared votes, baseline: capsnet, margin: 0.01}
    pooling: {measure: affine_accuracy, variants: pooling CNN, baseline: capsnet, margin: 0.01}
  looks: [10]
  affine: {images: 64}
  corruption: {enabled: false}
  equivariance: {enabled: false}
  routing: {enabled: false}
  redundancy: {enabled: false}
  reconstruction: {enabled: false}
  adversarial: {enabled: false}

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
