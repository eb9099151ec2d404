# @package _global_
defaults: [/recipe/stutz2022/conftr, _self_]

method:
  objective:
    penalties: [{truth: [Coat, Shirt], included: [Coat, Shirt], weight: 1}]
