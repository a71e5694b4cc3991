# The CapsNet paper's MNIST table with its own optimiser, schedule and shifts. A CNN with the same decoder is our
# control for equivariance. The paper gives no number of epochs; in 300 the rate falls to a sixteenth. Sized for a GPU.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 300
    batch_size: 128
    optimiser: adam
    learning_rate: 0.001
    schedule: exponential
    weight_decay: 0
    augment: {shift: 2}
  variants:
    capsnet: {}
    no decoder: {model: capsnet, options: {decoder: false}}
    one iteration: {model: capsnet, options: {iterations: 1}}
    one iteration, no decoder: {model: capsnet, options: {iterations: 1, decoder: false}}
    cnn: {options: {preset: mnist-baseline}}
    CNN with a decoder: {model: cnn, options: {preset: mnist-baseline, decoder: true, loss: margin}}

ablations: {}

evaluate:
  comparisons:
    accuracy: {variants: capsnet, baseline: cnn, margin: 0.001}
    routing: {variants: capsnet, baseline: one iteration, margin: 0.001}
    movement: {measure: pose_gain, variants: capsnet, baseline: CNN with a decoder, margin: 0.02}
  looks: [10, 20]
  equivariance: {classes: 10, images_per_class: 256}
  routing: {images: 1000, uniform_images: 10000}
  reconstruction: {images: 1000}
  only: [accuracy, cost, equivariance, reconstruction, routing]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
