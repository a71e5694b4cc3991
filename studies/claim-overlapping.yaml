# Two overlapping digits on 36×36, right only if both are named, with the CapsNet paper's two models made narrow.
# Both were tried on validation at the learning rates 0.003 and 0.01, and did better at 0.01.
# The first three seeds left capsnet against the CNN undecided. Three more were then fixed as the last.
data:
  name: mnist
  path: data
  limit: {train: 15000, val: 1000}

task:
  name: overlapping
  shift: 4

narrow: &narrow {preset: authors, conv_channels: 32, primary_types: 4}

train:
  seeds: [0, 1, 2, 3, 4, 5]
  recipe:
    epochs: 10
    batch_size: 64
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 0}
  variants:
    capsnet: {options: *narrow}
    no routing: {model: capsnet, options: {<<: *narrow, iterations: 1}}
    cnn: {options: {channels: [32, 64], kernels: [9, 5], strides: [2, 2], dense: [256], multi_label: true}}

ablations: {}

evaluate:
  comparisons:
    overlapping: {variants: [capsnet, no routing], baseline: cnn}
    routing: {variants: capsnet, baseline: no routing}
  margin: 0.01
  only: [accuracy, corruption, cost, reconstruction, routing]
  routing: {uniform_images: 1000}

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
