# @package _global_
defaults: [classification_crt]
