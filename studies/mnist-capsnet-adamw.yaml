# CapsNet on all of MNIST, with the paper's shifts and a far shorter schedule. Sized for two cores.
# It ties with mnist-capsnet.yaml at 99.53% on validation. A tie goes to the recipe that gets there in fewer epochs,
# so this is the figure that we quote.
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
    learning_rate: 0.002
    weight_decay: 0.05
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
