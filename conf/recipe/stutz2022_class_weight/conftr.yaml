# @package _global_
defaults: [/recipe/stutz2022_cifar10_plain/conftr, _self_]

method:
  objective:
    class_weights: [{classes: [3], weight: 10}]
