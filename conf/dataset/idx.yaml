# Any image set in the IDX format.
_target_: riskfit.data.idx.IdxDataset
title: the image set
folder: ???
source: Set dataset.folder to the folder of its IDX files.
parts: [train, t10k]  # each has the files PART-images-idx3-ubyte and PART-labels-idx1-ubyte, or .gz
names: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
first_label: 0  # images with a lower label are dropped
per_class: null  # keep this many images of each class
pool: 15000  # the last images calibrate and test: 5,000 of the training file and the test file's 10,000
holdout: 0  # for tuning: this many training images stand in for the pool, which is then left unused
