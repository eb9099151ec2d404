"""DICOM RT Plans to complexity features.

The names here cost nothing to import. `reader.read_plans` reads files, `table.feature_frame` lays the results
out, and `qa_join.join_log` adds measured passing rates.
"""

from riskfit.plans.columns import DELIVERY_FEATURES, FEATURE_VERSION, FEATURES
from riskfit.plans.discovery import is_plan_input
from riskfit.plans.profile import MachineProfile

__all__ = [
    "DELIVERY_FEATURES",
    "FEATURES",
    "FEATURE_VERSION",
    "MachineProfile",
    "is_plan_input",
]
