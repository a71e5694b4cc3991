# Does a class capsule follow pose better than a CNN's features do, when both feed the same decoder? CapsNet has an
# eighth of its width. The CNN is its authors' baseline, cut to as many parameters, with CapsNet's decoder and loss.
# Condition: both have a mean test accuracy of 99.2% or more. `movement` decides the claim.
# Each was tried on validation for one short epoch at the learning rates 0.002, 0.005 and 0.015, and has its best. The
# CapsNet is that of claim-attacks.yaml.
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
    capsnet: {options: {preset: authors, conv_channels: 32, primary_types: 4}}
    cnn:
      options: {preset: authors, channels: [64, 32], dense: [320], decoder: true, loss: margin, reconstruction_weight: 0.01}
      recipe: {learning_rate: 0.005}

ablations: {}

evaluate:
  comparisons:
    movement: {measure: pose_gain, variants: capsnet, baseline: cnn, margin: 0.02}
    equivariance: {measure: pose_r2, variants: capsnet, baseline: cnn, margin: 0.02}
  looks: [10]
  equivariance: {classes: 10, images_per_class: 64}
  reconstruction: {images: 1000}
  only: [accuracy, cost, equivariance, reconstruction]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
