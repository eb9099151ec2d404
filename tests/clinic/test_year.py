"""A clinic's year through the commands, and the refit at its end."""

import io
import json
import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from clinics import plans

from riskfit.clinic.model import Model
from riskfit.clinic.simulation import Clinic

CLINIC = Clinic(failure_rate=0.08, noise=0.3)
_SHOWN = ["decision", "reason", "spot_check"]


class Year:
    """A clinic that makes a list on working days, measures what it says, and keeps one log."""

    def __init__(self, riskfit, go_to):
        self.riskfit, self.go_to, self.model = riskfit, go_to, "models/first"
        self.today = go_to(date(2021, 1, 1))
        self.log = plans(600, clinic=CLINIC).assign(date=pd.date_range(end="2020-12-31", periods=600).date)
        self.coming, self.unbiased = plans(3000, 1, CLINIC), set(self.log.id)

    def run(self, *words, status=0):
        self.log.to_csv("log.csv", index=False)
        done = self.riskfit(*words)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def work(self, days, change=lambda new: new, measure_spot_checks=True):
        """Returns the plans with their decisions."""
        lists = []
        for _ in range(days):
            self.today = self.go_to(self.today + timedelta(1))
            if self.today.weekday() < 5:
                new, self.coming = change(self.coming[:10].reset_index(drop=True)), self.coming[10:]
                new.drop(columns="gpr").to_csv("today.csv", index=False)
                done = self.riskfit("triage", self.model, "today.csv")
                lists.append(new.assign(date=self.today).join(pd.read_csv(io.StringIO(done.stdout))[_SHOWN]))
        found = pd.concat(lists, ignore_index=True)
        measured = found[(found.decision == "measure") & (measure_spot_checks | ~found.spot_check)]
        self.log = pd.concat([self.log, measured.drop(columns=_SHOWN)], ignore_index=True)
        self.unbiased |= set(measured.id[measured.spot_check])
        return found

    def audit(self, status=0):
        return json.loads(self.run("audit", self.model, "log.csv", "--json", status=status).stdout)


def skipping(found):
    return set(found.machine[found.decision == "skip"])


def test_a_year_in_which_each_slip_is_caught(riskfit, go_to):
    year, both = Year(riskfit, go_to), {"Linac A", "Linac B"}
    year.run("fit", "log.csv", "--target=gpr", "--all-measured", "-o", year.model)
    for _ in range(2):
        assert skipping(year.work(30)) == both
        year.audit()

    def drift(new):
        return new.assign(gpr=(new.gpr - 2.5 * (new.machine == "Linac B")).round(1))

    year.work(30, drift)
    assert [hold["machine"] for hold in year.audit(3)["holds"]] == ["Linac B"]
    assert skipping(year.work(7, drift)) == {"Linac A"}
    year.audit(3)
    year.run("release", year.model, "--machine=Linac B", "--reason=output corrected")
    assert skipping(year.work(23)) == both
    year.audit()

    year.work(30, measure_spot_checks=False)
    assert year.audit(3)["spot_checks"]["alarm"]
    assert not skipping(year.work(10))
    year.audit(3)
    year.run("release", year.model, "--reason=staff reminded")
    year.work(20)
    year.audit()

    cleared = year.work(30).query("decision == 'skip'")[:5]
    year.log = pd.concat([year.log, cleared.drop(columns=_SHOWN).assign(gpr=62.0)])
    assert year.audit(3)["action_limit"]["plans"] == cleared.id.tolist()
    assert not skipping(year.work(4))
    year.run("release", year.model, "--reason=the detector was upside down")
    year.audit()

    def with_new_linac(new):
        return new.assign(machine=np.where(new.index < 2, "Linac C", new.machine))

    assert skipping(year.work(50, with_new_linac)) == both
    late = year.work(18, with_new_linac)[-20:]  # nobody has audited for over 60 days
    assert not skipping(late) and late.reason.str.contains("60 days").all()
    assert year.audit()["new_machines"] == ["Linac C"]
    for _ in range(3):
        assert skipping(year.work(30, with_new_linac)) == both
        year.audit()

    assert (
        "contradicts"
        in year.run("fit", "log.csv", "--target=gpr", "--all-measured", "-o", "models/x", status=1).stderr
    )
    year.model = "models/second"
    year.run("fit", "log.csv", "--target=gpr", "-o", year.model)
    failing = (year.log.gpr < 95) & year.log.id.isin(year.unbiased)
    assert 9 <= Model.load(Path(year.model)).certificate.count <= failing.sum() < (year.log.gpr < 95).sum()
    assert skipping(year.work(20, with_new_linac)) >= both
    year.audit()


@pytest.fixture
def triaged(model, triage, go_to, tmp_path):
    """A log of 200 plans from before the model in `old` made a list, and of those that the list measured."""
    shutil.copytree(model, tmp_path / "old")
    before = plans(200, seed=3).assign(site="lung", date=go_to(-10))
    since = plans(400, seed=4).assign(site="lung", date=go_to(1))
    since = since.join(triage("old", since.drop(columns="gpr"), "--spot-check=0.2")[_SHOWN])
    go_to(20)
    log = pd.concat([before.assign(spot_check=True), since.query("decision == 'measure'")], ignore_index=True)
    return log.drop(columns=_SHOWN), log.spot_check


@pytest.fixture
def fit(riskfit):
    def run(log, *flags, output="new"):
        log.to_csv("log.csv", index=False)
        return riskfit("fit", "log.csv", "--target=gpr", "-o", output, *flags)

    return run


@pytest.mark.parametrize(("output", "flags"), [("new", []), ("elsewhere/new", ["--ledger=old"])])
def test_a_refit_calibrates_on_spot_checks_and_earlier_plans_and_tells_of_holds(
    triaged, fit, riskfit, output, flags
):
    log, unbiased = triaged
    log.loc[len(log)], unbiased[len(unbiased)] = (
        log.iloc[-1].to_dict() | {"id": "unlisted", "MU": 501, "gpr": 91},
        False,
    )
    riskfit("hold", "old", "--machine=Linac B", "--reason=MLC fault")
    if flags:
        Path("old/model.json").write_text("damaged")
    done = fit(log, *flags, output=output)
    assert Model.load(Path(output)).certificate.count == (unbiased & (log.gpr < 95)).sum()
    assert "MLC fault" in done.stderr and "MLC fault" in riskfit("status", output).stdout
    assert "HOLD: Linac B" in done.stderr and "MLC fault" in Path(output, "report.html").read_text()


def test_spot_checks_that_were_measured_only_if_flagged_do_not_calibrate(model, triage, fit):
    log = plans(600, seed=1).assign(site="lung")
    cleared = triage(model, log, "--spot-check=1").reason.str.contains("verdict is skip")
    done = fit(log[~cleared], f"--ledger={model}", output="new")
    assert "have no result" in done.stderr and "HOLD" not in done.stderr
    assert not Path("new").exists() or not Model.load(Path("new")).certificate.certified


def test_claims_that_the_ledger_contradicts_are_refused(triaged, fit, monkeypatch):
    log, later = triaged[0], date.today() + timedelta(5)
    recoded = log.assign(id=log.id + "x", date=log.date.mask(log.index == len(log) - 1, later))
    assert "No ID" in fit(recoded).stderr
    assert "in the future" in fit(log, f"--triage-since={later + timedelta(30)}").stderr
    for frame in (log, log.drop(columns="date"), recoded):
        assert "contradicts" in fit(frame, "--all-measured").stderr
    assert "contradicts" in fit(log, f"--triage-since={later}").stderr
    monkeypatch.setattr("sys.stdin", terminal := io.StringIO("yes\n"))
    terminal.isatty = lambda: True
    assert "contradicts" in fit(recoded).stderr
    next(Path("old/ledger").glob("*list*.json")).unlink()
    assert "damaged" in fit(log, "--all-measured").stderr
    assert not Path("new").exists()


def test_a_model_without_its_ledger_skips_nothing(model, triage, riskfit):
    shutil.rmtree(model / "ledger")
    new = plans(30, seed=1).assign(site="lung")
    assert triage(model, new).reason.str.contains("ledger is damaged").all()
    riskfit("release", model, "--reason=no hold was on")
    assert "skip" in set(triage(model, new).decision)
