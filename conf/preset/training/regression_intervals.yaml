# @package _global_
method:
  penalty: 2
