# @package _global_
defaults: [sets_mlp]
