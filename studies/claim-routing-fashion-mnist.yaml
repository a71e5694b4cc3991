# Every family of routing in the class layer of orthcaps_s, against couplings that are uniform throughout training.
# A third of Fashion-MNIST.
data:
  name: fashion-mnist
  path: data
  limit: {train: 20000, val: 1000}

task:
  name: plain

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 2
    batch_size: 64
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1}
  variants:
    uniform: {model: orthcaps_s, options: {routing: uniform}}
    dynamic: {model: orthcaps_s, options: {routing: dynamic}}
    attention: {model: orthcaps_s}
    EM: {model: orthcaps_s, options: {routing: em}}
    self-routing: {model: orthcaps_s, options: {routing: self_routing}}
    inverted attention: {model: orthcaps_s, options: {routing: inverted_attention}}
    # The control for routing as such: the same stem, and a linear layer in place of every capsule.
    plain head: {model: cnn, options: {channels: [32, 48, 56, 64], strides: [2, 1, 2, 1], head: flatten, dense: []}}

ablations: {}

evaluate:
  comparisons:
    routing:
      variants: [dynamic, attention, EM, self-routing, inverted attention, plain head]
      baseline: uniform
      margin: 0.0025
  only: [accuracy, corruption, cost, routing]
  routing: {uniform_images: 2000}

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
