# @package method.network
_target_: riskfit.models.networks.resnet
_partial_: true
blocks: [3, 4, 6, 3]
bottleneck: false  # these blocks make a ResNet-34, or with true a ResNet-50
channels: 4
