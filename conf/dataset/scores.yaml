# An existing model's output on examples that it was not trained on.
_target_: riskfit.data.array_files.ScoresDataset
probabilities: ???  # (examples, classes), or (examples, augmentations, classes)
logits: false  # true if the file holds logits
labels: ???  # classes, counts or plausibilities; or rankings as .json
encoding: null  # of text files
names: null  # of the classes
share_ties: false  # in rankings, tied classes share their block's credit
