# Your own features or images.
_target_: riskfit.data.array_files.ArraysDataset
inputs: ???  # (examples, ...); images of bytes are scaled to [-1, 1]
labels: ???  # numbers, classes, counts, plausibilities or 0/1 labels; or rankings as .json
unlabelled: false  # true: rows of class -1 help ConfTr to train
encoding: null  # of text files
names: null  # of the classes
share_ties: false  # in rankings, tied classes share their block's credit
training_rows: 0  # the first so many only train; with 0, each fold trains its own model
