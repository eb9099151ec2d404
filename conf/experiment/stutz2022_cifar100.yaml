# @package _global_
# As for CIFAR-10, with a ResNet-50. The published backbone also has AutoAugment, which this one lacks.
defaults: [stutz2022_cifar10, _self_]

method:
  network: {bottleneck: true, channels: 64}
  augmentation: {cutout: 16}
  pretraining: {batch_size: 100, lr: 0.05}
