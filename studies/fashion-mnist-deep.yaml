# orthcaps_d on all of Fashion-MNIST, beside the same without its blocks, which still has primary, flat and class
# capsules. Sized for two cores.
data:
  name: fashion-mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0]
  recipe:
    epochs: 16
    batch_size: 128
    optimiser: muon
    learning_rate: 0.012
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1, erase: 0.25}
  variants:
    orthcaps_d:
      options: {preset: fashion-mnist}
    no blocks:
      model: orthcaps_d
      options: {preset: fashion-mnist, blocks: 0}

ablations: {}

evaluate:
  only: [accuracy, corruption, cost, redundancy, routing]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
