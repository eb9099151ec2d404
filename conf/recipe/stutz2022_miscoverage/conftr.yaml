# @package _global_
# Sweep either weight from 0.01 to 1, with the other at 0.
defaults: [/recipe/stutz2022_cifar100/conftr, _self_]

method:
  objective:
    penalties:
      - {truth: "${method.groups.0.classes}", included: "${method.groups.1.classes}", weight: 1}
      - {truth: "${method.groups.1.classes}", included: "${method.groups.0.classes}", weight: 0}
