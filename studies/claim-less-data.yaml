# Does CapsNet need fewer training images than a CNN? The two models of claim-equivariance-mnist.yaml, with their
# learning rates and one augmentation, on nested subsets of MNIST.
# Condition: the sizes run from 100 images to all. A subset gets 445 steps, which is over 20 passes, and the last
# weights are scored. On all images the trials are that study's own, whose validation scores were known when this was
# planned.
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

ablations:
  capsules:
    variant: capsnet
    recipe: {epochs: 1}
    settings: &sizes
      "100": {recipe: {training_images: 100}}
      "500": {recipe: {training_images: 500}}
      "2500": {recipe: {training_images: 2500}}
  control:
    variant: cnn
    recipe: {epochs: 1}
    settings: *sizes

evaluate:
  comparisons:
    100 images: {variants: capsules/100, baseline: control/100, margin: 0.01}
    500 images: {variants: capsules/500, baseline: control/500, margin: 0.01}
    2500 images: {variants: capsules/2500, baseline: control/2500, margin: 0.0025}
    all images: {variants: capsnet, baseline: cnn, margin: 0.0025}
  looks: [10]
  only: [accuracy, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto

settled:
  - {comparison: 2500 images, setting: capsules/2500, seeds: 10}
