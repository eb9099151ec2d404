"""Tables as clinics keep them."""

from riskfit.tables.names import is_name_or_birth, is_patient_id, is_personal, normal_name
from riskfit.tables.read import read_table
from riskfit.tables.roles import Roles, assign_roles, checked_id, find_date, find_id, find_patient_id
from riskfit.tables.table import Table
from riskfit.tables.write import write_csv

DAY_FIRST: dict[str | None, bool] = {"dmy": True, "mdy": False}  # by the date order that users name

__all__ = [
    "DAY_FIRST",
    "Roles",
    "Table",
    "assign_roles",
    "checked_id",
    "find_date",
    "find_id",
    "find_patient_id",
    "is_name_or_birth",
    "is_patient_id",
    "is_personal",
    "normal_name",
    "read_table",
    "write_csv",
]
