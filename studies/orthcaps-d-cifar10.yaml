# The preset `cifar10` of OrthCaps-D, against OrthCaps-S, a CNN of its size, and itself without its blocks.
# Aim: a point ahead of OrthCaps-S, and within a point of the CNN. All share one recipe, which had no search.
#
# The preset was chosen on 5,000 validation images, with one seed that is not among these. Accuracy in % after three
# epochs at batch 64, with the blocks and without:
#   The stem of the preset fashion-mnist, which leaves maps of 4×4 and 2×2    79.0
#   That stem with one stride fewer, for maps of 8×8 and 4×4                  83.2   81.7
#   Those maps, blocks of half the width and a wider stem: the preset         85.0   84.1
#   The CNN, and OrthCaps-S                                                   85.0 and 79.6
# After ten epochs at batch 128 the preset had 89.8, and the CNN 89.6.
# After one epoch the preset had 74.8. With a block_gain of 0.4 it had 69.1, and with 0.02 it had 75.8. Rectified
# primary capsules gave 74.4, and the exponential squash 76.4. Only the first is beyond what one seed can vary by,
# so the defaults stayed. The flat layer was not varied.
data:
  name: cifar10
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [10, 11, 12, 13, 14]
  recipe:
    epochs: 4
    batch_size: 128
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 2, flip: true}
  variants:
    orthcaps_d: {options: {preset: cifar10}}
    no blocks: {model: orthcaps_d, options: {preset: cifar10, blocks: 0}}
    orthcaps_s: {options: {preset: cifar10}}
    cnn: {options: {strides: [1, 2, 1, 2, 1], match: orthcaps_d, match_options: {preset: cifar10}}}

ablations: {}

evaluate:
  only: [accuracy]
  comparisons:
    OrthCaps-S: {variants: orthcaps_d, baseline: orthcaps_s, margin: 0.01}
    CNN: {variants: orthcaps_d, baseline: cnn, margin: 0.01}
    blocks: {variants: orthcaps_d, baseline: no blocks, margin: 0.01}
  looks: []

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
