# @package _global_
defaults:
  - /family/sets
