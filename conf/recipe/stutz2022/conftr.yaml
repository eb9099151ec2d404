# @package _global_
method:
  optimizer: {lr: 0.01}
  objective:
    temperature: 0.1
    size_weight: 0.5
    free_size: 1
    class_loss: true
    cross_entropy: 0
