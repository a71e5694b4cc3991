# mnist-capsnet-adamw.yaml with Muon and more weight decay.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0]
  recipe:
    epochs: 6
    batch_size: 128
    optimiser: muon
    learning_rate: 0.002
    weight_decay: 0.5
    warmup: 0.15
    precision: float32
    augment: {shift: 2}
  variants:
    capsnet: {}

ablations: {}

evaluate:
  only: [accuracy, corruption, cost, redundancy, routing]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
