# @package method.network
_target_: riskfit.models.networks.mlp
_partial_: true
units: 64
layers: 2
hidden: null  # in place of those two: each layer's width, as in [128, 32]; [] is a linear model
activation: relu  # sigmoid, tanh, gelu or silu
batch_norm: false
dropout: 0
shared: false  # one network for all outputs, and not one each
