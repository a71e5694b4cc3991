# One table over grey and coloured digits, and on each a curve of accuracy against the number of training images.
# It needs no download. To use other data, give each label a `data` of its own, such as {name: cifar10}.
data:
  name: mnist-5k
  path: data

task: {}

datasets:
  grey: {}
  coloured: {task: {name: coloured}}

train:
  recipe: {epochs: 3, learning_rate: 0.01, augment: {shift: 1}}
  variants:
    orthcaps_s: {}
    cnn_flat: {model: cnn, options: {head: flatten}}

ablations:
  size:
    variant: orthcaps_s
    grid: {recipe: {training_images: [100, 500, null]}}
  size-cnn:
    variant: cnn_flat
    grid: {recipe: {training_images: [100, 500, null]}}

evaluate:
  comparisons:
    Capsules: {variants: orthcaps_s, baseline: cnn_flat}
  only: [accuracy]
