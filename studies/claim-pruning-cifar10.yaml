# Our reading of OrthCaps' pruning, which compares the capsules at each position, on all of CIFAR-10.
# Condition: every variant's mean test accuracy is 82% or more. All share the recipe of cifar10-orthcaps-longer.yaml,
# with six epochs. Random pruning removes the 6% that the first four seeds of θ = 0.7 remove on validation.
data:
  name: cifar10
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 6
    batch_size: 128
    optimiser: muon
    learning_rate: 0.012
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 2, flip: true}
  variants:
    θ=0.7: {model: orthcaps_s, options: &model {preset: cifar10}}
    θ=0.9: {model: orthcaps_s, options: {<<: *model, prune_threshold: 0.9}}
    no pruning: {model: orthcaps_s, options: {<<: *model, prune_threshold: "off"}}
    random pruning: {model: orthcaps_s, options: {<<: *model, prune_threshold: "off", prune_share: 0.06}}

ablations: {}

evaluate:
  comparisons:
    pruning: {variants: [θ=0.7, θ=0.9], baseline: no pruning, margin: 0.005}
    pruning at random: {variants: θ=0.7, baseline: random pruning, margin: 0.005}
  looks: [10]
  redundancy: {images: 256}
  only: [accuracy, cost, redundancy]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
