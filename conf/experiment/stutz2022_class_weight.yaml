# @package _global_
# Shrink the sets of CIFAR-10's cats. Sweep method.objective.class_weights.0.weight=0,0.1,0.5,1,2,5,10.
defaults: [stutz2022_cifar10, _self_]

method:
  groups: [{name: cat, classes: [3]}]
