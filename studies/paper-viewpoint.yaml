# The EM routing paper's unseen azimuths: train on the third of smallNORB's azimuths around 0°, and test on the rest.
# Both models stop at one validation accuracy, so that they match on familiar azimuths. That accuracy, the CNN's layers
# and the recipe are ours. Sized for a GPU.
data:
  name: smallnorb
  path: data
  image_size: 48
  val_fraction: 0.2  # One toy of the five in each class.
  hold_out:
    azimuth: [60, 80, 100, 120, 140, 160, 180, 200, 220, 240, 260, 280]

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 200
    stop_at_accuracy: 0.96
    batch_size: 64
    optimiser: adam
    learning_rate: 0.003
    schedule: exponential
    weight_decay: 0
    augment: {shift: 0, crop: 32, colour: 0.2}
  variants:
    matrix_capsnet: {options: {preset: small}}
    cnn:
      options: {channels: [32, 64], kernels: [5, 5], strides: [2, 2], dense: [1024], dropout: 0.5}
      recipe: {learning_rate: 0.001}

ablations: {}

evaluate:
  comparisons:
    matched: {measure: unseen_accuracy, variants: matrix_capsnet, baseline: cnn, margin: 0.01}
    matched familiar: {measure: familiar_accuracy, variants: matrix_capsnet, baseline: cnn, margin: 0.01}
  looks: [10]
  by: [azimuth]
  only: [accuracy, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
