"""Joining measurements to plans. Every log here is simulated."""

import io

import pandas as pd
import pytest
from plan_builder import beam, item, plan, random_vmat, write

from riskfit.plans import FEATURE_VERSION, MachineProfile
from riskfit.plans.measured import measured_table
from riskfit.plans.measurement import Measurement, one_measurement
from riskfit.plans.qa_log import read_log
from riskfit.plans.table import Definitions, definitions_of
from riskfit.tables import read_table


def add_plan(folder, uid, patient, label, *groups, **tags):
    beams = [beam([{"MLCX": [-5, 5]}, {}], {"MLCX": [-5, 5]}, number=number) for number in (1, 2)]
    write(plan(beams, *groups, uid=uid, patient_id=patient, label=label, **tags), folder / f"{uid}.dcm")


@pytest.fixture
def plans(tmp_path):
    folder = tmp_path / "plans"
    add_plan(folder, "1.2.3.1", "0097", "Lung", {1: 100, 2: 150}, RTPlanName="Left lung")
    add_plan(folder, "1.2.3.2", "0098", "Lung", {1: 200, 2: 220})
    return folder


@pytest.fixture
def join(riskfit, plans, tmp_path):
    def run(text, *words):
        (tmp_path / "log.csv").write_text(text.replace("|", "\n"), encoding="utf-8")
        result = riskfit("features", plans, "--qa-log", "log.csv", *words)
        if result.stdout:
            result.frame = pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)
            result.rates = dict(zip(result.frame["id"], result.frame["gpr"], strict=True))
        return result

    return run


EXPORTS = {
    "snc": "Patient ID,Plan Name,Plan ID,Verified Plan UID,Total MU,Plan Date,QA Date,"
    "Summary Type,Pass,Pass (%)"
    "|0097,left LUNG,,,250.3,19 Mar 2019 11:16:38,12 Jan 2021 09:36:50,Summary (Gamma Analysis),512,93.5"
    "|,,,1.2.3.2,420,19 Mar 2019 11:16:38,13 Jan 2021 09:00:00,Summary (Gamma Analysis),600,99",
    "delta4": "Patient ID,Plan Name,Meas Date,Gamma Pass Criteria,Gamma-Index,Gamma Dose Criteria,Beam Count"
    "|0097,Lung,1/12/2021  4:25 PM,95%,93.5%,3.0%,2|0098,Lung,1/13/2021,95%,99.0%,3%,2",
    "verisoft": "Patient ID,Data Set A,Data Set B,Comment,Date,Gamma Dist.,Pass Rate"
    "|0097,a.mcc,b.dcm,Lung,2021-01-12 11:47:33,2.0 mm,93.5 %|0098,c.mcc,d.dcm,Lung,2021-01-13,2.0 mm,99 %",
    "worklist": "id,label,Date,gpr_3_3|1.2.3.1,Lung,12.01.2021,0.935|1.2.3.2,Lung,13.01.2021,0.99",
}


@pytest.mark.parametrize("export", EXPORTS)
def test_exports_are_known_by_their_headers(join, export):
    result = join(EXPORTS[export])
    assert result.returncode == 0 and result.rates == {"1.2.3.1": 93.5, "1.2.3.2": 99}
    assert list(result.frame["qa_date"]) == ["2021-01-12", "2021-01-13"]


def test_portal_dosimetry_takes_the_worst_of_its_beams(join):
    result = join(
        "ID;Kurs;Plan;Beam;MU;BeamCreation;Gamma|0097;C1;Lung;A;100;2021-01-02;-2|0097;C1;Lung;A;100;2021-01-02;0,97"
        "|0097;C1;Lung;B;150;2021-01-02;0,94|0097;C1;Lung;B;150;2021-01-02;0,9|0098;C1;Lung;A;200;2021-01-02;1"
        "|0098;C1;Lung;B;220;2021-01-02;-1",
        "--per-beam",
    )
    assert list(result.frame["gpr"]) == [90, 90, 100, 100] and "qa_date" not in result.frame
    assert "line 2, line 7" in result.stderr and "only 1 of 2 beams" in result.stderr


@pytest.mark.parametrize(
    ("rows", "rate"),
    [
        ("2021-02-01,91|1.2.3.1,2021-01-01,97", 91),
        ("2021-01-01 10:00,99|1.2.3.1,2021-01-01 09:00,92", 92),
        ("2021-01-01,99|1.2.3.1,2021-01-01,92", 92),
        ("2021-01-01,99|1.2.3.1,,92", 92),
        ("2021-01-01,N/A|1.2.3.1,2021-01-02,101|1.2.3.1,2021-01-03,96", 96),
    ],
)
def test_the_worst_valid_measurement_counts(join, rows, rate):
    assert join(f"Plan UID,QA Date,GPR|1.2.3.1,{rows}").rates == {"1.2.3.1": rate}


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("0098,Lung,1.2.3.9,,Gamma", "no plan has its UID"),
        ("0098,Lung 2,,,Gamma", "has that label or name"),
        ("0098,,,,Gamma", "neither a UID"),
        ("0099,Lung,,,Gamma", "no plan has its patient's ID"),
        ("98,Lung,,,Gamma", "leading zeros"),
        ("0098,Lung,,400,Gamma", "MU differ"),
        ("0098,Lung,,,Summary (GC Analysis)", "not a gamma analysis"),
    ],
)
def test_a_row_is_never_matched_by_guess(join, tmp_path, row, reason):
    log = f"Patient ID,Plan,UID,MU,Summary Type,GPR|0097,Lung,,,Gamma,99|{row},91.2"
    result = join(log, "--left-out", "left.csv")
    assert result.returncode == 0 and result.rates == {"1.2.3.1": 99}
    assert reason in result.stderr and "line 3 (rate 91.2)" in result.stderr
    assert "no result in the log: 1." in result.stderr and "1.2.3.2" not in result.stderr
    left_out = pd.read_csv(tmp_path / "left.csv", dtype=str, keep_default_na=False)
    assert left_out[["log_line", "gpr", "id"]].to_numpy().tolist() == [["3", "91.2", ""], ["", "", "1.2.3.2"]]


def test_two_plans_of_one_label_are_told_apart_only_by_mu(join, plans):
    add_plan(plans, "1.2.3.3", "0097", "Lung", {1: 300})
    result = join("MRN,Plan,MU,GPR|0097,Lung,,90|0097,Lung,300,86")
    assert result.rates == {"1.2.3.3": 86} and "more than one plan:\n  line 2" in result.stderr


def test_a_refused_plan_can_make_a_row_ambiguous(join, plans):
    add_plan(plans, "1.2.3.3", "0097", "Lung", {1: None})
    result = join("MRN,Plan,GPR|0097,Lung,90|0098,Lung,96")
    assert result.returncode == 1 and result.rates == {"1.2.3.2": 96}


def test_one_label_in_two_courses_is_ambiguous(join):
    result = join("ID,Kurs,Plan,Gamma|0097,C1,Lung,90|0097,C2,Lung,99|0098,C1,Lung,96")
    assert result.rates == {"1.2.3.2": 96} and "two courses" in result.stderr


def test_verification_copies_lead_to_their_plans(join, plans):
    for uid, source, relationship in [
        ("1.2.3.4", "1.2.3.1", "VERIFIED_PLAN"),
        ("1.2.3.5", "1.2.3.8", "VERIFIED_PLAN"),
        ("1.2.3.6", "1.2.3.9", "PREDECESSOR"),
    ]:
        reference = item(ReferencedSOPInstanceUID=source, RTPlanRelationship=relationship)
        add_plan(plans, uid, "phantom", "QA", {1: 100, 2: 150}, ReferencedRTPlanSequence=[reference])
    result = join("Plan UID,GPR|1.2.3.4,91|1.2.3.1,99|1.2.3.8,92|1.2.3.9,93")
    assert result.rates == {"1.2.3.1": 91, "1.2.3.5": 92}


@pytest.mark.parametrize(("mu", "rates"), [(("100", "200"), [99, 90]), (("", ""), [90, 90])])
def test_one_fraction_group_cannot_hide_anothers_failure(join, plans, mu, rates):
    add_plan(plans, "1.2.3.7", "0099", "Boost", {1: 100}, {2: 200})
    result = join(f"UID,MU,Date,GPR|1.2.3.7,{mu[0]},2021-01-01,99|1.2.3.7,{mu[1]},2021-02-01,90")
    assert list(result.frame["gpr"]) == rates


def test_other_headers_are_mapped_and_spot_checks_kept(join):
    result = join(
        "Nummer,Serie,Tag,Wert,Spot check,Notiz|0097,Lung,2/5/2020,93,yes,private|0098,Lung,3/5/2020,99,no,x",
        *("--patient-column", "nummer", "--plan-column", "Serie", "--rate-column", "Wert"),
        *("--date-column", "Tag", "--date-order", "dmy"),
    )
    assert result.frame.iloc[:, -3:].to_dict("list") == {
        "gpr": [93, 99],
        "qa_date": ["2020-05-02", "2020-05-03"],
        "spot_check": ["yes", "no"],
    }
    assert "private" not in result.stdout


@pytest.mark.parametrize(
    "log",
    [
        "PatientID,Plan,PDBeam,Date,GPR|0097,Lung,F1,2024-03-14 10:00,0.995|0097,Lung,F2,2024-03-14 10:02,0.88",
        "Patient ID;Plan;Faisceau;MU;GPR|0097;Lung;A;100;99,5|0097;Lung;B;150;88",
        "Patient ID,Plan,Поле,GPR|0097,Lung,1,99.5|,,2,99|,Lung,3,88",
        "Patient ID,Plan,Veld,GPR|0097,Lung,1,99.5|〃,〃,2,88",
        "UID,Campo,GPR|1.2.3.1,1,99.5|,2,88",
        "MRN,Plan,Arco,GPR|0097,Lung,1,99.5|0097,,2,88",
        "MRN,Plan,Arco,GPR|0097,Lung,1,99.5|,,,|,,2,88",
        "MRN,Plan,Arco,GPR|0097,Lung,1,%99.5|0097,Lung,2,%88",
        "MRN,Plan,Arco,GPR|0097,Lung,1,94|97,Lung,2,88",  # withheld, it would be a failure lost
        *(f"MRN,Plan,Arco,GPR|0097,Lung,1,99.5|{w},{w},2,99|{w},{w},3,88" for w in ("j.w.", "↑", "as above")),
    ],
)
def test_a_failing_beam_counts_in_any_layout(join, log):
    assert join(log).rates == {"1.2.3.1": 88}


def test_a_patient_merged_over_two_plans(join, plans):
    add_plan(plans, "1.2.3.3", "0097", "Boost", {1: 300})
    result = join("MRN,Plan,Arco,GPR|0097,Lung,1,99|,,2,96|,Boost,1,99|,,2,87|0098,Lung,1,98")
    assert result.rates == {"1.2.3.1": 96, "1.2.3.2": 98, "1.2.3.3": 87}


@pytest.mark.parametrize(
    "row", ["97,Lung,2,", "0097,Lung QA,2,", "0097,Lung,2,999", "aynı,Lung,2,", ",Boost,2,", ",,Total,"]
)
def test_a_lower_row_that_may_be_a_plans_own_withholds_its_rate(join, row):
    log = "MRN,Plan,Beam,MU,GPR|0098,Lung,1,,99|0097,Lung,1,,97|{},{}"
    result = join(log.format(row, 88))
    assert list(result.frame["gpr"]) == ["", "99.0"] and "line 4 is lower (88)" in result.frame["warnings"][0]
    assert join(log.format(row, 98)).rates == {"1.2.3.1": 97, "1.2.3.2": 99}


def test_the_mean_of_the_whole_log_is_no_plans_rate(join):
    assert join("UID,GPR|1.2.3.1,91|1.2.3.2,99|Mean,95").rates == {"1.2.3.1": 91, "1.2.3.2": 99}


def test_the_worst_of_several_rate_columns_counts(join):
    log, flags = "UID,Arco 1,Arco 2|1.2.3.1,99,88|1.2.3.2,,97", ("--rate-column", "Arco 1")
    assert join(log, *flags, "--rate-column", "Arco 2").rates == {"1.2.3.1": 88, "1.2.3.2": 97}
    assert "'Arco 1' or 'Arco 2'" in join(log, *flags).stderr
    result = join("UID,GPR,Lokal|1.2.3.1,99,88", "--rate-column", "GPR")
    assert result.rates == {"1.2.3.1": 99} and "lower passing rates: Lokal" in result.stderr


def test_the_only_dates_are_the_date(join):
    assert list(join("UID,測定日,GPR|1.2.3.1,2021年1月2日,99").frame["qa_date"]) == ["2021-01-02"]


def test_the_detector_criterion_and_site_are_kept(join, tmp_path):
    log = "UID;Tx site;Gerät;Kriterium;GPR|1.2.3.1;Thorax;Arc Check;3 %, 2 mm;99|;;;;92|1.2.3.2;;ArcCHECK;2/2;80"
    assert '--where "Kriterium=3%/2mm"' in join(log).stderr
    frame = join(log, "--where", "Kriterium=3%/2mm").frame
    assert frame.iloc[0, -4:].to_dict() == {
        "gpr": 92,
        "site": "Thorax",
        "detector": "arccheck",
        "criterion": "3%/2mm",
    }
    frame.to_csv(tmp_path / "features.csv")
    assert one_measurement(read_table(tmp_path / "features.csv"), "gpr") == Measurement("arccheck", "3%/2mm")


def test_the_summary_counts_plans_that_share_a_uid(riskfit, plans):
    write(random_vmat(uid="1.2.3.1"), plans / "other.dcm")
    assert "Plans written: 3." in riskfit("features", plans).stderr


def test_a_log_in_another_code_page(riskfit, plans, tmp_path):
    add_plan(plans, "1.2.3.3", "0099", "前立腺")
    (tmp_path / "log.csv").write_bytes("MRN,Plan,GPR\n0099,前立腺,91\n".encode("cp932"))
    assert "1.2.3.3" in riskfit("features", plans, "--qa-log", "log.csv", "--encoding", "cp932").stdout


def test_the_table_for_a_model_is_the_one_that_features_writes(join, plans, tmp_path):
    written = join("UID,GPR|1.2.3.1,91", "--per-beam").frame
    definitions = Definitions(FEATURE_VERSION, MachineProfile(), per_beam=True)
    table = measured_table([plans], read_log(tmp_path / "log.csv"), definitions)
    assert table.columns == list(written) and list(table.rates("gpr")) == [91, 91]
    assert definitions_of(table) == definitions


def test_mixed_criteria_must_be_narrowed(join):
    log = "UID,Distance (mm),GPR|1.2.3.1,2.0,90|1.2.3.1,3,98|1.2.3.2,3.0 mm,99"
    assert '--where "Distance (mm)=3"' in join(log).stderr
    assert join(log, "--where", "Distance (mm)=3").rates == {"1.2.3.1": 98, "1.2.3.2": 99}


@pytest.mark.parametrize(
    ("log", "cure"),
    [
        ("Patient ID,Plan Date,Energy,QA Date,Pass (%)|0097,2020-01-01,6X,2020-01-02,99", "--plan-column"),
        ("UID,Result|1.2.3.1,99", "--rate-column"),
        ("UID,gpr_3_3,gpr_2_2|1.2.3.1,99,95", "'gpr_3_3' or 'gpr_2_2'"),
        ("UID,QA Date,GPR|1.2.3.1,2/5/2020,99", "--date-order"),
        *(
            (f"UID,GPR|1.2.3.1,{cell}|1.2.3.1,98.6|1.2.3.2,99", "line 2")
            for cell in ("FAIL", "<90", "88.1*", "0", "0.88")
        ),
        ("UID,DD(%),DTA(mm),Gamma Pass Rate(%)|1.2.3.1,3,3,99.5|1.2.3.1,1,1,71", "one set of criteria"),
        ("Patient ID,Data Set A,Data Set B,Comment,Pass Rate|0097,a.mcc,b.dcm,,99", "reports name no plan"),
        ("UID,Erstmessung,GPR|1.2.3.1,88,99|1.2.3.2,,98", "'GPR' or 'Erstmessung'"),
        ("UID,GPR,Result|1.2.3.1,,FAIL|1.2.3.1,99,PASS", "line 2: 'GPR' has no rate"),
        ("UID,Критерий,GPR|1.2.3.1,3%/3мм,99|1.2.3.2,2%/2мм,88", "one set of criteria"),
        ("UID,GPR|3%/3mm,|1.2.3.1,99|2%/2mm,|1.2.3.2,88", "one set of criteria"),
        ("UID,GPR|1.2.3.9,99", "matches a plan"),
    ],
)
def test_a_log_that_cannot_be_joined_names_the_cure(join, log, cure):
    result = join(log)
    assert result.returncode == 1 and cure in result.stderr and not result.stdout
