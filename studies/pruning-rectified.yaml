# Does pruning find something once primary capsules are rectified? Each reading of OrthCaps stands beside no pruning and
# random pruning, whose shares were fixed beforehand: that for maps is twice what θ removes. A sixth of Fashion-MNIST.
data:
  name: fashion-mnist
  path: data
  limit: {train: 10000, val: 2000}

task:
  name: plain

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 3
    batch_size: 64
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1}
  variants:
    by position: {model: orthcaps_s, options: {primary_activation: relu, prune_threshold: 0.7}}
    by map:
      model: orthcaps_s
      options: {primary_activation: relu, primary_batch_norm: false, prune_scope: map, prune_threshold: 0.5}

ablations:
  positions:
    variant: by position
    settings:
      θ=0.7: {}
      no pruning: {options: {prune_threshold: "off"}}
      random 53%: {options: {prune_threshold: "off", prune_share: 0.53}}
  maps:
    variant: by map
    settings:
      θ=0.5: {}
      no pruning: {options: {prune_threshold: "off", prune_scope: position}}
      random 25%: {options: {prune_threshold: "off", prune_share: 0.25}}

evaluate:
  only: [accuracy, corruption, cost, redundancy]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
