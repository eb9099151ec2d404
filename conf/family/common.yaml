# @package _global_
# What every method has. These values suit any data; preset/ has those for one task.
defaults:
  - _self_
  - /learner: network
  - /task: qa  # after the learner, which it may override
  - /risk: among_failing
  - /network: mlp
  - /optimizer: adam
  - /score: residual
  - /calibration: split

epochs: 200
batch_size: 128
members: 1

task:
  _partial_: true
risk:
  _partial_: true

method:
  _target_: riskfit.experiment.method.Method
  controls: coverage  # the kind of risk: coverage, skips or any
  partition:
    _target_: riskfit.data.partitions.Holdout
    share: 0.25  # of the rows that are not tested
  preprocessing:
    _target_: riskfit.data.preprocessing.Preprocessing
    compress: false  # count large values by their logarithm
    drop_constant: false
    select_below_p: null  # keep the features that pass a t-test between failing and passing rows
    balance: false  # repeat failing rows until they match the passing ones
  target_floor: null  # train as if no row failed by more than this
  objective:
    _target_: riskfit.training.objectives.MeanSquaredError
    _partial_: true
  ensemble: mean  # of the members; or envelope: each is calibrated alone
  guard: null
  calibrator:
    lenient: false  # with too few rows for alpha, take the largest score and state its bound

  # The rest is for networks.
  standardize: true  # losses see the target in standard deviations, and not in its own units
  penalty: 1  # on the squared weights, beside the summed loss: a prior that more rows outweigh
  rows_per_epoch: 4096  # an epoch over more rows visits a random sample of this size
  scheduler:
    _target_: riskfit.training.schedules.cosine  # or linear, constant, or one of PyTorch's
    _partial_: true
  rate_drops: null  # in its place: shares of the epochs after which the learning rate falls tenfold
  watch: 200  # the most training rows for a calibration step
  validation_share: null  # of the training rows; null: 0.15 if a callback watches them, and else none
  weights: null  # a safetensors file to start from
  pretraining: null  # cross-entropy first; see experiment/stutz2022_cifar10.yaml
  last_layer: false  # train only a new last layer
  augmentation:
    _target_: riskfit.data.augmentation.Augmentation
    flip: 0
    shift: 0
    cutout: 0
    noise: 0
