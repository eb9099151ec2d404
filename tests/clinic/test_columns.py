"""What the cells of a table show, whatever its columns are called: results, people, machines and plans."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from clinics import plans, table_of

from riskfit.clinic.cohort import Cohort
from riskfit.clinic.machines import Machines
from riskfit.clinic.plan_ids import plan_labels, row_ids
from riskfit.clinic.rules import Rule, rules_of
from riskfit.clinic.simulation import Clinic
from riskfit.clinic.units import other_scale, scales_of
from riskfit.data.grouping import codes_of
from riskfit.errors import InputError
from riskfit.tables import assign_roles, read_table

LOG = plans(400)[["id", "machine", "MU", "MCS", "BI", "gpr"]]
FAILS, NOISE = (LOG.gpr < 95).to_numpy(), np.random.default_rng(0).normal(size=(3, 400))
NO_SPOTS = ("--spot-check", "0")


def cohort(frame, **choices):
    table = table_of(frame)
    return Cohort.from_table(table, assign_roles(table, "gpr", **choices), 95)


@pytest.mark.parametrize(
    "leak",
    [
        1 + (FAILS | (NOISE[0] > 1.7)),  # attempts
        1 + (FAILS | (NOISE[0] > 0.9)),  # many passing plans were repeated too
        1 + FAILS * (NOISE[0] > -0.5) * (1 + (NOISE[1] > 0)),  # most failing plans were tried again
        FAILS * (NOISE[0] > -0.5) * (30 + NOISE[1]),  # minutes spent on it
        (LOG.gpr - 2 + NOISE[0] / 2).round(1),  # another criterion
        (LOG.gpr - 3 + 2 * NOISE[0]).clip(upper=100),  # a noisy one
        (100 - LOG.gpr) * np.sign(NOISE[0]) + NOISE[1] / 5,  # a signed dose difference
        np.where(FAILS, np.nan, NOISE[0]),  # filled in on release
    ],
)
def test_a_result_under_any_name_stops_until_it_is_named_or_dropped(leak):
    frame = LOG.assign(Próba=leak)
    with pytest.raises(InputError, match='--drop "Próba"'):
        cohort(frame)
    assert cohort(frame, drop=["proba"]).roles.numeric == ["MU", "MCS", "BI"]
    assert cohort(frame, keep=["proba"]).roles.numeric == ["MU", "MCS", "BI", "Próba"]
    assert cohort(frame, features=["proba"]).roles.numeric == ["Próba"]


def test_a_result_in_two_columns_is_not_excused_as_machines():
    with pytest.raises(InputError, match="Zopakováno"):
        cohort(LOG.drop(columns="machine").assign(Zopakováno=1 * FAILS, Hotovo=1 * ~FAILS))


def test_chance_stops_no_small_table():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.normal(size=(25, 60)).round(1)).add_prefix("x").assign(rare=[1] + [0] * 24)
        assert len(cohort(frame.assign(gpr=[90, *rng.uniform(96, 100, 24)])).roles.numeric) == 61


def test_known_kinds_and_riskfits_features_may_predict_well():
    frame = LOG.assign(MCS=LOG.gpr + 0.8 * NOISE[0], machine=np.where(FAILS | (NOISE[1] > 1), "old", "new"))
    assert 0.85 < frame.MCS.corr(frame.gpr, "spearman") < 0.92
    assert cohort(frame).inputs.categorical == ["machine"]
    computed = LOG.assign(MCS=LOG.gpr / 200, feature_version=1, machine_profile="")
    assert "MCS" in cohort(computed).roles.numeric


@pytest.mark.parametrize(
    ("name", "leak"),
    [
        ("MAD", (100 - LOG.gpr) * 0.4 + NOISE[0] / 10),
        ("EM", 1 + FAILS),
        ("machine", LOG.machine.mask(FAILS & (NOISE[0] > -1), "A+B")),
        ("site", np.char.add(np.where(NOISE[0] > 0, "HN", "Lung"), np.where(FAILS, " Wdh", ""))),
        ("VMAT", 1 * FAILS),
    ],
)
def test_a_known_name_does_not_excuse_a_result(name, leak):
    with pytest.raises(InputError, match=f'--keep "{name}"'):
        cohort(LOG.assign(**{name: leak}))
    assert name in cohort(LOG.assign(**{name: leak}), keep=[name]).roles.named


@pytest.mark.parametrize(("ago", "found"), [(3, "Data"), (60, None)])
def test_the_only_column_of_dates_is_the_date_unless_it_may_be_of_births(ago, found):
    days = pd.date_range(f"{2025 - ago}-01-01", periods=400)
    assert cohort(LOG.assign(Data=days.strftime("%d/%m/%y"))).roles.date == found


def test_a_table_without_an_id_says_so():
    assert "give --id" in cohort(LOG.rename(columns={"id": "Piano"})).notes
    assert "give --id" not in cohort(LOG).notes


@pytest.mark.parametrize(
    ("name", "gray"), [("Dose per fraction (Gy)", 1), ("Gy/fx", 1), ("Dose/fx [cGy]", 100)]
)
def test_the_dose_may_be_headed_with_its_unit(name, gray):
    table = table_of(pd.DataFrame({"MU": 1, name: [2 * gray, 8 * gray], "gpr": 99}))
    (rule,) = rules_of([], table, assign_roles(table, "gpr"), 5)
    assert rule.matches(table).tolist() == [False, True]


def test_simulated_clinics_fit_unasked():
    rng = np.random.default_rng(0)
    for _ in range(10):
        assert len(cohort(Clinic.random(rng).plans(300, rng)).roles.numeric) == 32


@pytest.mark.parametrize(("target", "other"), [("gpr_3_3", "gpr_2_2"), ("gpr_2_2", "gpr_3_3")])
def test_the_public_table_fits_unasked(real_data, target, other):
    table = read_table(real_data("virtual-imrt-qa/plans.csv"))
    roles = Cohort.from_table(table, assign_roles(table, target), 95).roles
    assert (list(roles.set_aside), roles.machine) == ([other], [f"Linac {n}" for n in range(1, 6)])


def test_a_column_that_is_blank_with_the_result_is_one():
    frame = LOG.assign(Temperatuur=NOISE[0], Toestel="A")
    frame.loc[:5, ["gpr", "Temperatuur", "machine", "Toestel"]] = np.nan
    frame.loc[6:20, frame.columns[1:]] = np.nan  # only the ID so far
    roles = cohort(frame).roles
    assert (roles.numeric, roles.categorical) == (["MU", "MCS", "BI"], ["machine"])
    assert roles.guards == {"Toestel": False}


def test_text_about_the_measurement_is_no_feature_and_triage_can_do_without_it():
    frame = LOG.assign(Refait=np.where(FAILS, "Oui", "Non"), Critère="3%/2mm", Fantôme="ArcCHECK", Salle="A")
    roles = cohort(frame).roles
    assert (roles.categorical, roles.guards) == (["machine"], {"Refait": False, "Salle": True})


@pytest.mark.parametrize("low", [10_000, 700_000, 10**9])
@pytest.mark.parametrize("visits", [1, 4])
def test_long_whole_numbers_are_identifiers(low, visits):
    numbers = np.repeat(low + np.random.default_rng(0).permutation(80_000)[: 400 // visits], visits)
    assert cohort(LOG.assign(Personnummer=numbers)).roles.set_aside == {"Personnummer": "an identifier"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Kritérium": ["3%/2mm", "2%/2mm"] * 200}, "differ in 'Kritérium'"),
        ({"machine": "A", "MU": 1, "MCS": 1, "BI": 1}, "every plan has the same MU"),
        ({name: np.arange(400) % 290 for name in ("site", "energy", "technique", "room")}, "1,165 features"),
    ],
)
def test_tables_that_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        cohort(LOG.assign(**change))


@pytest.mark.parametrize(
    ("good", "bad", "blank", "refused"),
    [
        ("PASS", "FAIL", "FAIL", True),
        ("Superato", "Fallito", "Fallito", True),
        ("Superato", "Fallito", "Da ripetere", True),
        ("", "Wdh", "Wdh", True),
        ("PASS", "FAIL", "pending", False),
        ("Superato", "Fallito", "", False),
        ("measured", "measured", "to do", False),
    ],
)
def test_a_blank_rate_beside_a_failing_verdict_is_no_blank(good, bad, blank, refused):
    frame = LOG.assign(Esito=np.where(FAILS, bad, good))
    frame.loc[3, ["gpr", "Esito"]] = [np.nan, blank]
    with pytest.raises(InputError, match="line 5: 'gpr' has no rate") if refused else nullcontext():
        assert cohort(frame).unmeasured == 1
    assert cohort(frame, drop=["Esito"]).unmeasured == 1


def test_naming_the_features_cures_a_false_mixture_but_no_known_one():
    frame = LOG.assign(**{"Hotspot (%)": [3, 5] * 200, "Bolus (mm)": [0, 5] * 200})
    with pytest.raises(InputError, match='--drop "Hotspot'):
        cohort(frame)
    assert cohort(frame, features=["MU"]).roles.numeric == ["MU"]
    assert "Hotspot (%)" in cohort(frame, keep=["Hotspot (%)"]).roles.numeric
    with pytest.raises(InputError, match="differ in 'x'"):
        cohort(LOG.assign(x=["3%/2mm", "2%/2mm"] * 200), features=["MU"])


def test_a_model_holds_no_rows_value_and_its_audit_ignores_what_it_dropped(riskfit):
    numbers = np.random.default_rng(0).integers(10**7, 10**8, 400)
    frame = LOG.assign(Akte=numbers + 0.3, IGRT=["CBCT", "EPID"] * 200)[:399]
    frame.to_csv("log.csv", index=False)
    done = riskfit("fit", "log.csv", "--target=gpr", "--all-measured", "--drop=IGRT", "-o", "model")
    assert "Akte" in done.stderr and "No dose_per_fraction column" in done.stderr
    text = "".join(path.read_text("utf-8") for path in Path("model").glob("*.json"))
    assert not [number for number in numbers if f"{number}.3" in text]
    later = frame.assign(gpr=frame.gpr.mask(frame.index < 10))
    later.to_csv("later.csv", index=False)
    assert "no result: 10." in riskfit("audit", "model", "later.csv", "--all-measured").stderr
    later.assign(Result=np.where(later.gpr >= 95, "PASS", "FAIL")).to_csv("later.csv", index=False)
    done = riskfit("audit", "model", "later.csv", "--all-measured")
    assert done.returncode == 1 and "may say that the plan failed" in done.stderr


def test_unknown_text_guards_and_no_cell_of_it_is_saved_or_shown(riskfit, triage):
    people = {"Nazwisko": ["Zmyślony", "Wymyślona"] * 200, "PESEL": 85_010_100_000 + np.arange(400) * 977}
    frame = LOG.rename(columns={"machine": "Aparat"}).assign(**people)
    frame = frame.assign(id=frame.Nazwisko.str.upper() + "_" + frame.index.astype(str))
    frame.to_csv("log.csv", index=False, sep=";", encoding="cp1250")
    done = riskfit("fit", "log.csv", "--target=gpr", "--all-measured", "--encoding=cp1250", "-o", "model")
    lists = [
        triage("model", new, *NO_SPOTS)
        for new in (
            frame.replace("Linac A", "LINAC  a"),
            frame.assign(Aparat="Halcyon"),
            frame.drop(columns="Aparat"),
        )
    ]
    assert (lists[0].decision == "skip").mean() > 0.4 and lists[0].id[0] == "[patient]_0"
    for worklist in lists[1:]:
        assert set(worklist.decision) == {"measure"} and worklist.reason.str.contains("Aparat").all()
    files = [path.read_text("utf-8") for path in Path("model").rglob("*") if path.is_file()]
    text = "".join([done.stderr, *files, *(each.to_csv() for each in lists)]).lower()
    assert not [word for word in ("myślon", "my\\u015blon", "8501010", "linac a", "halcyon") if word in text]


@pytest.mark.parametrize(
    ("names", "found"),
    [
        (["Linac 1", "Linac 2", "Linac 3"], True),
        (["Ada", "Berta", "Cäsar"], True),
        (["6 MV", "10 MV", "15 MV"], False),
    ],
)
def test_machines_in_columns_of_0_and_1(names, found):
    flags = dict(zip(names, np.eye(3, dtype=int)[:, np.arange(400) % 3], strict=True))
    frame = LOG.drop(columns="machine").assign(bolus=1 * (NOISE[0] > 0), **flags)
    assert cohort(frame).roles.machine == (names if found else [])
    machines = Machines.found(table_of(frame), names)
    new = pd.DataFrame([[0, 1, 0], [1, 1, 0], [0, 0, 0], [0, None, 0]], columns=names)
    assert machines.of(table_of(new)).tolist() == [names[1], "", "(unmarked)", ""]
    assert machines.seen == sorted(names)


def test_numbers_that_may_be_machines_guard_where_no_machine_is_known():
    frame = LOG.assign(Aparat=[1, 3] * 200)
    assert (cohort(frame).roles.guards, cohort(frame.drop(columns="machine")).roles.guards) == (
        {},
        {"Aparat": True},
    )


def test_a_named_machine_is_a_category_that_compares_across_spellings():
    roles = cohort(LOG.rename(columns={"machine": "装置"}), machine="装置").roles
    assert roles.machine == roles.categorical == roles.breakdown == ["装置"]
    new = table_of(pd.DataFrame({"装置": ["linaca", "", "TB 2", "tb2"]}))
    assert Machines(["装置"], ["Linac A"]).of(new).tolist() == ["Linac A", "", "TB 2", "TB 2"]


@pytest.mark.parametrize("mark", ['"', "''", "〃", '- " -', "^"])
def test_a_ditto_mark_continues_the_row_above(mark):
    table = table_of(
        pd.DataFrame({"id": [mark, "A1", mark, mark, "B1", mark], "MRN": [1, 2, mark, "", 3, 3]})
    )
    codes = codes_of(plan_labels(table, "id"))
    assert codes.tolist() == [0, 1, 1, 1, 2, 2]
    assert row_ids(table, "id", codes).tolist() == ["line 2", "A1", "A1", "A1", "B1", "B1"]


@pytest.mark.parametrize("mark", ['"', "то же"])
def test_continued_rows_count_once(mark):
    frame = LOG.assign(id=LOG.id.mask(LOG.index % 2 == 1, mark))
    units = cohort(frame).units
    assert (units[::2] == units[1::2]).all()


@pytest.mark.parametrize(
    ("columns", "cases"),
    [
        ({}, 400),
        ({"Field": [1, 2, 3, 4] * 100}, 100),
        ({"Field": [1, 2, 3, 3] + [1, 2, 3, 4] * 99}, 103),
        ({"Field": [1, 2] * 200}, 400),
        ({"Field": np.arange(400) * 3}, 400),
    ],
)
def test_only_beams_calibrate_by_their_lowest_row(columns, cases):
    found = cohort(LOG.assign(id=np.arange(400) // 4, **columns))
    assert (len(set(found.plans)), len(set(found.cases))) == (100, cases)


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("label~sbrt", [1, 0, 1, 0]),
        ("label != prostate", [1, 0, 1, 1]),
        ("dose_per_fraction>=3", [1, 0, 1, 1]),
        ("Dose per fraction < 2,5", [0, 1, 1, 1]),
        ("gap < 1 cm>0.5", [0, 0, 0, 1]),
    ],
)
def test_a_rule_measures_what_it_cannot_read(text, matches):
    cells = {"label": ["Lung_SBRT", "Prostate", "", "x"], "dose_per_fraction": ["3", "2", "", "high"]}
    table = table_of(pd.DataFrame(cells | {"gap < 1 cm": [0, 0.5, 0, 0.6], "gpr": 99}))
    assert Rule.parse(text, table, assign_roles(table, "gpr")).matches(table).tolist() == matches


@pytest.mark.parametrize("text", ["machine", "=3", "machine>3", "MU>many", "machine~", "gpr<95"])
def test_rules_that_are_refused(text):
    table = table_of(LOG)
    with pytest.raises(InputError, match="--always-measure"):
        Rule.parse(text, table, assign_roles(table, "gpr"))


def test_a_high_dose_is_measured_even_if_the_fitted_table_gave_no_doses():
    table, new = table_of(LOG), table_of(pd.DataFrame({"dose_per_fraction": [2, 5, None]}))
    (rule,) = rules_of([], table, assign_roles(table, "gpr"), 5)
    assert (rule.matches(new).tolist(), rule.matches(table).any()) == ([False, True, False], False)


def test_ordinary_days_are_on_the_models_scale():
    past, new = (plans(count, seed).iloc[:, 2:-1] for count, seed in ((600, 0), (400, 1)))
    scales = scales_of({name: past[name].to_numpy() for name in past})
    ranks = new.rank().to_numpy()
    days = [new.iloc[np.argsort(np.square(ranks - plan).sum(1))[:8]] for plan in ranks[:100]]  # of one kind
    alarms = [any(other_scale(day[name].to_numpy(), scales[name]) for name in day) for day in days]
    assert np.mean(alarms) <= 0.02
