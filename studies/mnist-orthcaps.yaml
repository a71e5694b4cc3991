# orthcaps_s on all of MNIST, beside a CNN with as many parameters and the same recipe. Sized for two cores.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 6
    batch_size: 128
    optimiser: muon
    learning_rate: 0.015
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1, rotate: 10, scale: 0.1}
  variants:
    orthcaps_s: {}
    cnn: {}

ablations: {}

evaluate:
  only: [accuracy, corruption, cost, redundancy, routing]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
