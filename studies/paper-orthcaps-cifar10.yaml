# The pruning of the authors' OrthCaps-S on CIFAR-10. The paper's training settings are not known. The optimiser, rate,
# decay, batch and epochs are those of its first author's later code. The schedule and the augmentation are ours. Sized
# for a GPU.
# Before the rest run, train θ=0.7 alone, and set `prune_share` to the share that it removes on validation. The value
# here is a guess.
data:
  name: cifar10
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 300
    batch_size: 128
    optimiser: adamw
    learning_rate: 0.0025
    weight_decay: 0.0005
    augment: {shift: 4, flip: true}
  variants:
    θ=0.7: {model: orthcaps_s, options: &model {preset: authors-cifar10}}
    θ=0.9: {model: orthcaps_s, options: {<<: *model, prune_threshold: 0.9}}
    no pruning: {model: orthcaps_s, options: {<<: *model, prune_threshold: "off"}}
    random pruning: {model: orthcaps_s, options: {<<: *model, prune_threshold: "off", prune_share: 0.25}}
    by position: {model: orthcaps_s, options: {<<: *model, prune_scope: position}}

ablations: {}

evaluate:
  comparisons:
    pruning: {variants: [θ=0.7, θ=0.9, by position], baseline: no pruning, margin: 0.005}
    pruning at random: {variants: θ=0.7, baseline: random pruning, margin: 0.005}
  looks: [10]
  redundancy: {images: 256}
  only: [accuracy, cost, redundancy]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
