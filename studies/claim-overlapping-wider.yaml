# Two overlapping digits on 36×36, right only if both are named. CapsNet has a quarter of its width, and sees 456,000 pairs.
# Condition: CapsNet's mean test accuracy is 82% or more. It plans no further seeds.
# It takes longer on a processor without native bfloat16.
# Each variant was tried on validation for one epoch and one seed at the rates 0.002, 0.005 and 0.015, and has its best.
# For both capsule models that is the highest.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: overlapping
  shift: 4

wider: &wider {preset: authors, conv_channels: 64, primary_types: 8}

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 8
    batch_size: 128
    optimiser: muon
    learning_rate: 0.015
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 0}  # The task moves the digits.
  variants:
    capsnet: {options: *wider}
    no routing: {model: capsnet, options: {<<: *wider, iterations: 1}}
    cnn:
      options: {channels: [64, 128], kernels: [9, 5], strides: [2, 2], dense: [512], multi_label: true}
      recipe: {learning_rate: 0.005}

ablations: {}

evaluate:
  comparisons:
    overlapping: {variants: capsnet, baseline: cnn, margin: 0.01}
    routing: {variants: capsnet, baseline: no routing, margin: 0.01}
  looks: []
  routing: {uniform_images: 1000}
  only: [accuracy, cost, routing]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
