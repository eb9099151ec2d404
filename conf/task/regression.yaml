_target_: riskfit.experiment.task.Regression
relative: false  # divide the targets by their mean size
