_target_: riskfit.models.risks.Severity
scale: 5  # a miss this far past the threshold counts in full, in the target's units
