from pathlib import Path

import pandas as pd
import pytest

from riskfit.clinic.cohort import Cohort
from riskfit.errors import InputError
from riskfit.plans import columns as plan_columns
from riskfit.plans.table import feature_frame
from riskfit.tables import Roles, Table, assign_roles, find_id, read_table

KEPT = [
    *plan_columns.FEATURES,
    *plan_columns.SIZE_COLUMNS,
    *(
        "PAAJA",
        "PI",
        "PmaxnRegs",
        "PMSAS2",
        "Number of Fields",
        "Linac 1",
        "6 MV flag",
        "Ganty-α",
        "Total MU",
    ),
    *("Beam Count", "Control points", "Beam-on time", "Modulation complexity score", "Mean DR", "SAS_10mm"),
    *("MU divided by dose", "MU/Gy", "Dose per fraction", "Std dev leaf gap", "area_10p_MU", "Field size"),
    *("Average leaf travel", "Coverage", "Mid gap", "Leaf path length", "PTV V95%"),
]
ASIDE = {
    "another result of the measurement": [
        *(
            "gpr_2_2",
            "G_3/2",
            "G22",
            "3%/2mm",
            "2%2mm",
            "2mm/2%",
            "1.5%/1.5mm",
            "3/2",
            "rate_2_2",
            "PassRate",
        ),
        *(
            "Pass (%)",
            "Pass",
            "Fail",
            "Pass/Fail",
            "passfail",
            "Total Points",
            "Points passed",
            "Gamma-Index",
        ),
        *("Mean γ", "maxGamma", "DTA", "Dose diff (%)", "DoseDeviation", "Difference (%)", "ΔD", "QA result"),
        *("Measured dose", "ArcCHECK", "Point dose"),
    ],
    "about a person": [
        *("Patient Name", "PatientID", "MRN", "Last name", "DOB", "PatientBirthDate", "Age", "Physicist"),
        *("Physician", "Measured by", "Geburtsdatum", "Name"),
    ],
    "an identifier": ["Verified Plan UID", "SOPInstanceUID", "Plan Name", "Course", "beam_name"],
    "a date or time": ["QA Date", "BeamCreation", "Time", "year"],
    "a row number": ["#", "No.", "Unnamed: 0", "index"],
    "free text": ["Comment"],
    "riskfit's own bookkeeping": ["spot_check", "decision", "score", "cutoff", "model", "period"],
}
LOG = """Patient Name,DOB,Patient ID,Plan ID,Plan Date,QA Date,Linac,Energy,Site,Wedge,MU,check,text,G_3/2,gpr
Doe^Jane,1950-03-04,11,A,2024-01-01,2024-01-05,1,6,Lung,None,100,pass,a,97,99
Doe^Jane,1950-03-04,11,B,2024-01-02,2024-01-06,2,10,Lung,W15,oops,fail,b,90,94
Roe^Ann,1960-05-06,12,C,2024-01-03,2024-01-07,1,6,Brain,None,300,pass,c,98,99
Roe^Ann,1960-05-06,12,D,2024-01-04,2024-01-08,2,6,Brain,None,250,pass,d,98,99
"""


def table_of(names, cells=(3, 1, 2)):
    return Table.from_frame(pd.DataFrame(dict.fromkeys(names, cells)), Path("qa.csv"))


def test_features_are_kept_and_the_rest_set_aside():
    aside = {name: reason for reason, names in ASIDE.items() for name in names}
    roles = assign_roles(table_of(["plan_id", "rate_3_3", *KEPT, *aside]), "rate_3_3")
    assert roles.numeric == KEPT
    assert roles.set_aside == aside


def test_only_the_features_of_a_feature_table_are_used():
    written = feature_frame([], per_beam=True).columns.drop([*plan_columns.FEATURES, "n_beams"])
    cells = dict.fromkeys([*written, "site", "qa_date", "spot_check"], (3, 1, 2))
    frame = pd.DataFrame(cells).assign(gpr=99, feature_version=1, machine_profile="")
    table = Table.from_frame(frame, Path("qa.csv"))
    roles = Cohort.from_table(table, assign_roles(table, "gpr"), 95).roles
    assert (roles.id, roles.numeric, roles.categorical) == ("id", ["MU"], list(plan_columns.KIND_COLUMNS))
    assert roles.guards == {"couch_angles": True, "isocentres": True, "planning_system": True, "site": False}


def test_the_public_table(real_data):
    roles = assign_roles(read_table(real_data("virtual-imrt-qa/plans.csv")), "gpr_3_3")
    assert (roles.id, len(roles.numeric), list(roles.set_aside)) == ("plan_id", 91, ["gpr_2_2"])


def test_a_clinic_log(read):
    roles = assign_roles(read(LOG), "GPR", group="patient id")
    assert roles == Roles(
        target="gpr",
        id="Plan ID",
        group="Patient ID",
        date="QA Date",
        numeric=["MU"],  # with its stray word, which reading it then reports
        categorical=["Linac", "Energy", "Site"],
        guards={"Wedge": True},
        breakdown=["Linac", "Site"],
        machine=["Linac"],
        set_aside={
            **dict.fromkeys(["Patient Name", "DOB"], "about a person"),
            **dict.fromkeys(["Plan Date", "QA Date"], "a date or time"),
            **dict.fromkeys(["check", "G_3/2"], "another result of the measurement"),
            "Wedge": "text of no known kind",
            "text": "text with too many different values",
        },
    )
    assert "Set aside, another result of the measurement: check, G_3/2" in roles.describe()


def test_features_override_the_defaults(read):
    roles = assign_roles(read(LOG), "gpr", features=["g_3/2", "CHECK"])
    assert (roles.numeric, roles.categorical, roles.breakdown) == (["G_3/2"], ["check"], ["Linac"])
    assert list(roles.guards) == ["Energy", "Site", "Wedge"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"features": ["MU", "GPR"]}, "is the target"),
        ({"features": ["Patient Name"]}, "names or birth dates"),
        ({"features": ["DOB"]}, "names or birth dates"),
        ({"id": "Patient Name"}, "names or birth dates"),
        ({"keep": ["Patient ID"]}, "about a person"),
        ({"keep": ["Wedge"], "drop": ["wedge"]}, "cannot be dropped"),
        ({"drop": ["Wdge"]}, "Did you mean 'Wedge'"),
        ({"machine": "Patient ID"}, "cannot be the machine"),
        ({"features": ["text"]}, "too many different values"),
    ],
)
def test_choices_that_are_refused(read, choice, message):
    with pytest.raises(InputError, match=message):
        assign_roles(read(LOG), "gpr", **choice)


def test_a_table_without_features_is_refused(read):
    with pytest.raises(InputError, match="no column to predict"):
        assign_roles(read("id,gpr,gpr_2_2\nA,99,98\n"), "gpr")


def test_cells_reveal_names_dates_and_row_numbers():
    cells = {"who": "Doe, Jane", "seen": "2024-01-05", "k": range(20), "MU": 5, "gpr": 99}
    roles = assign_roles(Table.from_frame(pd.DataFrame(cells), Path("qa.csv")), "gpr")
    assert roles.set_aside == {"who": "about a person", "seen": "a date or time", "k": "a row number"}


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("MRN,Plan Name,ID,plan_id\n1,a,2,3\n", "plan_id"),
        ("Verified Plan UID,Plan Name,MU\n,Lung,1\n", "Plan Name"),
        ("Patient,MU\nX0012,1\n", "Patient"),
        ("Patient,MU\nJane Doe,1\n", None),
        ('ID,MU\n"Doe, Jane",1\n', None),
        ("Name,Machine ID,MU\nDoe,1,1\n", None),
    ],
)
def test_find_id(read, text, found):
    assert find_id(read(text)) == found


@pytest.mark.parametrize(
    ("names", "found"),
    [(["Date", "Meas Date"], "Meas Date"), (["Birth date", "Datum"], "Datum"), (["Plan Date", "DOB"], None)],
)
def test_the_measurement_date(names, found):
    assert assign_roles(table_of(["gpr", "MU", *names], [45300, 45301]), "gpr").date == found
