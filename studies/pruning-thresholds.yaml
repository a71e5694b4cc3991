# What each pruning threshold costs orthcaps_s. A sixth of Fashion-MNIST and three epochs.
data:
  name: fashion-mnist
  path: data
  limit: {train: 10000, val: 2000}

task:
  name: plain

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 3
    batch_size: 64
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1}
  variants:
    orthcaps_s: {}

ablations:
  pruning:
    variant: orthcaps_s
    grid:
      options:
        prune_threshold: ["off", 0.9, 0.7, 0.5, 0.3]

evaluate:
  only: [accuracy, corruption, cost, redundancy, routing]
  routing: {uniform_images: 2000}

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
