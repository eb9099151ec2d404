# @package _global_
defaults: [/preset/classification/crt]
