# @package _global_
# No overlay.
