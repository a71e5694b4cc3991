# The CapsNet paper's overlapping digits at full width: two of different classes, each shifted by up to 4 pixels on
# 36×36. In 1,050 epochs a model sees 60 million pairs, the size of the paper's training set. The schedule is ours, as
# `exponential` would fade long before the end. Sized for a GPU.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: overlapping
  shift: 4

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 1050
    batch_size: 128
    optimiser: adam
    learning_rate: 0.001
    weight_decay: 0
    augment: {shift: 0}  # The task moves the digits.
  variants:
    capsnet: {}
    no routing: {model: capsnet, options: {iterations: 1}}
    cnn: {options: {preset: overlapping-baseline}}

ablations: {}

evaluate:
  comparisons:
    overlapping: {variants: capsnet, baseline: cnn, margin: 0.01}
    routing: {variants: capsnet, baseline: no routing, margin: 0.01}
  looks: [10]
  reconstruction: {images: 1000}
  routing: {images: 1000, uniform_images: 10000}
  only: [accuracy, cost, reconstruction, routing]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
