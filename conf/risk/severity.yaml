_target_: riskfit.models.risks.Severity
scale: null  # a miss this far past the threshold counts in full; null: the target's standard deviation
