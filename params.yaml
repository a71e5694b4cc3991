# The default study: five models on 5,000 real MNIST digits, with four ablations. The manual's Settings page has every key.
data:
  name: mnist-5k
  path: data

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 3
    batch_size: 64
    learning_rate: 0.01
    weight_decay: 0.05
    precision: auto
    augment:
      shift: 1
  variants:
    # A quarter of the paper's width, so that it can have five seeds. studies/mnist.yaml has all of it.
    capsnet: {options: {conv_channels: 64, primary_types: 8}, recipe: {learning_rate: 0.003, optimiser: muon}}
    orthcaps_s: {}
    orthcaps_d: {}
    cnn: {}
    # The capsule models do not pool over positions, so affine changes need a control that does not either.
    cnn_flat: {model: cnn, options: {head: flatten}}

ablations:
  pruning:
    variant: orthcaps_s
    settings:
      no pruning: {options: {prune_threshold: "off"}}
      θ=0.7: {}
      θ=0: {options: {prune_threshold: 0}}
      # The control: it removes the same share as θ=0.
      random 87%: {options: {prune_threshold: "off", prune_share: 0.87}}
  routing:
    variant: orthcaps_s
    settings:
      uniform: {options: {routing: uniform}}
      dynamic 3: {options: {routing: dynamic, iterations: 3}}
      simplified attention: {}
  weights:
    variant: orthcaps_s
    settings:
      orthogonal: {}
      free: {options: {orthogonal: false}}
  decoder:
    variant: orthcaps_s
    grid:
      options:
        decoder: [false, true]

evaluate:
  # The report opens with these, and `capsmodels settle` adds seeds to any that is undecided.
  comparisons:
    Pruning: {variants: pruning/θ=0.7, baseline: pruning/no pruning}
    Routing: {variants: [routing/simplified attention, routing/dynamic 3], baseline: routing/uniform}
    Orthogonal weights: {variants: weights/orthogonal, baseline: weights/free}
    Capsules: {variants: orthcaps_s, baseline: cnn_flat}
  # Accuracy is measured on the whole test split. These samples suit two cores; raise them before quoting a figure.
  affine: {images: 128}
  corruption: {images: 128}
  equivariance: {classes: 4, images_per_class: 24}
  routing: {images: 64, uniform_images: 500}
  redundancy: {images: 32}
  reconstruction: {images: 64}
  # Models are compared at the middle ε. At 0.1, five seeds differ too much on validation images to decide anything.
  adversarial: {images: 64, steps: 7, epsilons: [0.025, 0.05, 0.1]}

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
