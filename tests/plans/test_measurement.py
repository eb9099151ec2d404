"""One criterion and one detector, told by cells where names are unknown."""

import pytest

from riskfit.errors import InputError
from riskfit.plans.measurement import Measurement, one_measurement
from riskfit.tables import read_table


@pytest.fixture
def measurement(tmp_path):
    def of(header, *rows, target="rate"):
        lines = [f"id;{header};{target}", *(f"P{n};{row};9{n % 10}" for n, row in enumerate(rows))]
        (tmp_path / "qa.csv").write_text("\n".join(lines), encoding="utf-8")
        return one_measurement(read_table(tmp_path / "qa.csv", [target]), target)

    return of


@pytest.mark.parametrize(
    "table",
    [
        ("Réglage", "3%/2mm", "3 % / 2 mm", "2mm, 3,0%", "DD 3% DTA 2mm global", ""),
        ("Ustawienia", "3/2", "3%/2"),
        ("DD(%);DTA(mm)", "3;2", "3,0;2.0"),
        ("Gamma Dose Criteria;Gamma Dist Criteria", "3.0%;2.0 mm"),
        ("Доза;Расстояние", "3%;2 mm"),
        ("Difference (%);Distance (mm);Use Global (%);Grid (mm)", "3;2;Yes;2", "3;2;Yes;2.5"),
    ],
)
def test_spellings_of_a_criterion_agree(measurement, table):
    assert measurement(*table) == Measurement(None, "3%/2mm")


@pytest.mark.parametrize(
    ("target", "found"),
    [
        ("gpr_3_2", Measurement(None, "3%/2mm")),
        ("G_3/2", Measurement(None, "3%/2mm")),
        ("ArcCHECK 2mm/3% local", Measurement("arccheck", "3%/2mm local")),
        ("Pass (%)", Measurement()),
    ],
)
def test_the_header_may_say(measurement, target, found):
    assert measurement("MU", "100", target=target) == found


def test_spellings_of_a_detector_agree(measurement):
    assert measurement("Appareil", "ArcCHECK®", "SNC Arc Check").detector == "arccheck"
    assert measurement("Detector", "Portal Dosimetry", "EPID").detector == "epid"


@pytest.mark.parametrize(
    "table",
    [
        ("x", "3%/3mm", "2%/2mm"),
        ("x", *["3%/3mm"] * 300, "2%/2mm"),
        ("x", "3/3", "2/2"),
        ("x", "3%/2mm global", "3%/2mm local"),
        ("x", "3%/2mm TH 10%", "3%/2mm TH 20%"),
        ("DD(%);DTA(mm)", "3;3", "1;1"),
        ("Dosis [%];Weg [mm]", "3;3", "3;2"),
        ("Dosis;Abstand", "3;2", "2;2"),
        ("Доза, %;Расстояние, мм", "3;3", "3;2"),
        ("a;b", "2.0%;2.0 mm", "3.0%;3.0 mm"),
        ("Normierung", "Global", "lokal"),
        ("Threshold (%)", "10", "20"),
        ("測定器", "Delta4", "ArcCHECK"),
        ("Detector", "Quillfeather", "Other"),
    ],
)
def test_a_mixture_is_refused(measurement, table):
    with pytest.raises(InputError, match="one set of criteria and one detector") as refusal:
        measurement(*table)
    assert "quill" not in str(refusal.value).lower()


@pytest.mark.parametrize(
    "table",
    [
        ("Leaf width", "5 mm", "2.5 mm"),
        ("Arc", "1/2", "2/2"),
        ("DD (%);DTA", "1.23;98.5", "0.4;99"),
        ("Note", "film", "", "", "redone"),
    ],
)
def test_other_columns_may_vary(measurement, table):
    assert measurement(*table) == Measurement()
