# The orthcaps_s of fashion-mnist-orthcaps.yaml with 16 epochs, and random erasing, for the weights fashion-mnist-v2. It has no control.
data:
  name: fashion-mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 16
    batch_size: 128
    optimiser: muon
    learning_rate: 0.012
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1, erase: 0.25}
  variants:
    orthcaps_s:
      options: {preset: fashion-mnist}

ablations: {}

evaluate:
  only: [accuracy, corruption, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
