_target_: riskfit.data.table.TableDataset
path: ???  # a CSV file or a workbook
target: ???  # a column; or a list of them, for repeated measurements or several labels
id: null  # null: found by its name
group: null  # rows that share it stay together; null: the ID
features: null  # null: chosen by the task's rules
drop: []  # columns that are no features
keep: []  # columns that are, beside the default ones
predicted: null  # the column of an existing model's predictions; or a list, for quantiles or classes
unlabelled: false  # true: rows without a class help ConfTr to train
date_order: null  # dmy or mdy, where the dates do not show it
encoding: null  # such as cp932, for text that is neither Unicode nor in this machine's code page
