# The planned second look of claim-less-data.yaml, at 100 training images, with its settings, margin and looks.
# It trains the first five seeds again too, since their weights were not kept.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 1
    training_images: 100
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
  only: [accuracy]
  comparisons:
    100 images: {variants: capsnet, baseline: cnn, margin: 0.01}
  looks: [10]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto

settled:
  - {comparison: 100 images, setting: capsnet, seeds: 10}
