# @package _global_
defaults: [/recipe/stutz2022/conftr, _self_]

batch_size: 500
method:
  optimizer: {lr: 0.05}
  objective: {temperature: 0.5, size_weight: 0.01, free_size: 1, class_loss: false}
