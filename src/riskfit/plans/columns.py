"""The columns of a feature table."""

# Saved models record this. Raise it with any change to the value of a feature, technique or energy.
FEATURE_VERSION = 1

SMALL_GAPS = (2, 5, 10, 20)  # mm
DELIVERY_FEATURES = ("gantryvel", "uniaccMLC")  # blank where the plan and the machine profile give no speeds
FEATURES = (
    *("BA", "BI", "UAA", "BM"),
    *(f"{name}{gap}" for name in ("MFAS", "MaxFAS", "SAS") for gap in SMALL_GAPS),
    *("MAA", "MAD", "MUCP", "MLO1", "MLO2", "MLO3", "MLO4", "MLO5"),
    *("minAP_h", "maxAP_h", "minAP_v", "maxAP_v", "maxRegs", "AAJA", "MAXJ", "MCS", "EM"),
    *DELIVERY_FEATURES,
)

PLAN_COLUMNS = ("id", "file", "label", "fraction_group")
BEAM_COLUMNS = ("beam", "beam_name")
KIND_COLUMNS = ("machine", "technique", "energy")
SIZE_COLUMNS = ("n_beams", "MU")  # a model may use these as features
VERSION_COLUMN, PROFILE_COLUMN = "feature_version", "machine_profile"
WARNINGS_COLUMN = "warnings"  # triage measures a plan that has any
RATE_COLUMN, DATE_COLUMN, SPOT_CHECK_COLUMN = "gpr", "qa_date", "spot_check"
SITE_COLUMN, DETECTOR_COLUMN, CRITERION_COLUMN = "site", "detector", "criterion"  # where the QA log has them

# What a plan file says beside its apertures, for each fraction group.
FRACTIONS_COLUMN = "fractions"
DOSE_COLUMN = "dose_per_fraction"  # in Gy; blank if the file gives none
COUCH_COLUMN, ISOCENTRES_COLUMN = "couch_angles", "isocentres"  # how many different ones
SYSTEM_COLUMN, APPROVAL_COLUMN = "planning_system", "approval_status"
REJECTED = "REJECTED"  # an approval status
FACT_COLUMNS = (
    FRACTIONS_COLUMN,
    DOSE_COLUMN,
    COUCH_COLUMN,
    ISOCENTRES_COLUMN,
    SYSTEM_COLUMN,
    APPROVAL_COLUMN,
)
# In a table that riskfit computed, these are features only if the user names them.
NOT_FEATURE_COLUMNS = (*FACT_COLUMNS, SITE_COLUMN, DETECTOR_COLUMN, CRITERION_COLUMN)
# A plan is measured if the model never saw its value of one of these. Plan files alone give no site.
GUARDED_COLUMNS = (*KIND_COLUMNS, COUCH_COLUMN, ISOCENTRES_COLUMN, SYSTEM_COLUMN, SITE_COLUMN)

# What a column of a QA log can hold. `riskfit features` has a flag for each, such as --rate-column.
LOG_ROLES = {
    "rate": "the gamma passing rate; repeat it for a column an arc, and the worst counts",
    "uid": "the plan's SOPInstanceUID",
    "patient": "the patient's ID",
    "plan": "the plan's label or name",
    "beam": "the beam, in a log with a row for each",
    "mu": "the MU of the plan or beam",
    "date": "the date of the measurement",
    "site": "the part of the body treated",
}
