# Guarantees coverage of the voted label alone.
_target_: riskfit.conformal.ambiguity.Voted
