# The training-size curve of claim-less-data.yaml, with the CapsNet paper's two MNIST models at full width and its
# optimiser. The sizes and the number of steps are ours. Sized for a GPU.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 50
    batch_size: 128
    optimiser: adam
    learning_rate: 0.001
    schedule: exponential
    weight_decay: 0
    augment: {shift: 2}
  variants:
    capsnet: {}
    cnn: {options: {preset: mnist-baseline}}

ablations:
  capsules:
    variant: capsnet
    settings: &sizes
      "100": {recipe: {training_images: 100}}
      "300": {recipe: {training_images: 300}}
      "1000": {recipe: {training_images: 1000}}
      "3000": {recipe: {training_images: 3000}}
      "10000": {recipe: {training_images: 10000}}
  control:
    variant: cnn
    settings: *sizes

evaluate:
  comparisons:
    100 images: {variants: capsules/100, baseline: control/100, margin: 0.01}
    300 images: {variants: capsules/300, baseline: control/300, margin: 0.01}
    1000 images: {variants: capsules/1000, baseline: control/1000, margin: 0.01}
    3000 images: {variants: capsules/3000, baseline: control/3000, margin: 0.0025}
    10000 images: {variants: capsules/10000, baseline: control/10000, margin: 0.0025}
    all images: {variants: capsnet, baseline: cnn, margin: 0.0025}
  looks: [10]
  only: [accuracy, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
