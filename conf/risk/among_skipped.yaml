_target_: riskfit.models.risks.AmongSkipped
