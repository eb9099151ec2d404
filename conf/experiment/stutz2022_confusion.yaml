# @package _global_
# Keep coats and shirts out of each other's sets. Sweep method.objective.penalties.0.weight=0.01,0.05,0.1,0.5,1.
defaults: [stutz2022, _self_]

method:
  groups: [{name: coat, classes: [Coat]}, {name: shirt, classes: [Shirt]}]
