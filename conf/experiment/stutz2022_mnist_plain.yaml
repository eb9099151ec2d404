# @package _global_
# ConfTr with the size loss alone.
defaults: [stutz2022_mnist]
