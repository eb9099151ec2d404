# @package _global_
defaults: [/recipe/stutz2022/conftr, _self_]

batch_size: 100
method:
  optimizer: {lr: 0.005}
  objective: {temperature: 1, size_weight: 0.01, free_size: 1, class_loss: true}
