# The orthcaps_s of cifar10-orthcaps.yaml with 20 epochs, for the weights cifar10-v2. It has no control.
data:
  name: cifar10
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 20
    batch_size: 128
    optimiser: muon
    learning_rate: 0.012
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 2, flip: true}
  variants:
    orthcaps_s:
      options: {preset: cifar10}

ablations: {}

evaluate:
  only: [accuracy, corruption, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
