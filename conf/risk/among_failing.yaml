_target_: riskfit.models.risks.AmongFailing
