"""Lists are recorded, holds stop the skipping, and anything amiss means measure."""

import errno
import io
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from clinics import plans

from riskfit.cli.main import main
from riskfit.clinic.holds import recorded_holds
from riskfit.clinic.journal import Journal
from riskfit.clinic.ledger import Held, Hold, Ledger, Listed

NO_SPOTS = "--spot-check=0"


def fresh(count=60, seed=1):
    return plans(count, seed=seed).drop(columns="gpr").assign(site="lung")


def files(model):
    return {path.name: path.read_bytes() for path in model.glob("ledger/*")}


@pytest.fixture
def skipping(model, triage):
    """The machines on which some plan skips."""

    def run():
        return set(fresh().machine[triage(model, fresh(), NO_SPOTS).decision == "skip"])

    return run


@pytest.fixture
def status(model, riskfit):
    return lambda: json.loads(riskfit("status", model, "--json").stdout)


def test_the_first_listing_decides_a_spot_check(model, triage):
    first = triage(model, fresh(), "--spot-check=0.5")
    assert 0 < first.spot_check.sum() < 60
    for share in (0, 1):
        again = triage(model, fresh(), f"--spot-check={share}")
        assert again.spot_check.equals(first.spot_check)
        assert set(again.decision[again.spot_check | bool(share)]) == {"measure"}
    corrected = triage(model, fresh().assign(MU=fresh().MU * 1.1), NO_SPOTS)
    assert corrected.spot_check.equals(first.spot_check)


def test_a_dry_run_records_nothing_and_skips_nothing(model, triage):
    before, worklist = files(model), triage(model, fresh(), "--dry-run", "--spot-check=0.5")
    assert files(model) == before
    assert set(worklist.decision) == {"measure"} and not worklist.spot_check.any()
    assert worklist.reason.str.startswith("dry run; the model's own verdict is skip").any()


def test_the_ledger_holds_ids_and_no_names_and_only_grows(model, triage, riskfit):
    frame = fresh(2).assign(id=["Zyxwell_Lung", "P-7"], MRN="774411", **{"Patient Name": "Zyxwell, Jane"})
    triage(model, frame, "--with-patient-id")
    before = files(model)
    riskfit("hold", model, "--reason=service")
    riskfit("release", model, "--reason=done")
    assert before.items() < files(model).items()
    text = b"".join(files(model).values()).decode().lower()
    assert "p-7" in text and "zyxwell" not in text and "774411" not in text


def test_holds_stop_the_skipping_until_released(model, riskfit, triage, skipping, status):
    assert riskfit("hold", model, "--machine=linac  b", "--reason=new MLC").returncode == 0
    assert skipping() == {"Linac A"}
    assert triage(model, fresh()).reason.str.contains("Linac B is on hold since .*: new MLC").any()
    riskfit("hold", model, "--reason=new beam model")
    assert skipping() == set()
    assert "Still in force" in riskfit("release", model, "--machine=Linac B", "--reason=checked").stderr
    assert skipping() == set()
    riskfit("hold", model, "--machine=Linac A", "--reason=service")
    assert [hold["machine"] for hold in status()["holds"]] == [None, "Linac A"]
    riskfit("release", model, "--reason=all checked")
    assert (skipping(), status()["holds"]) == ({"Linac A", "Linac B"}, [])


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--machine=Linac 9", "--reason=x"], "Linac A, Linac B"), (["--reason= "], "blank")],
)
def test_a_hold_that_would_mislead_is_refused(model, riskfit, flags, message):
    done = riskfit("hold", model, *flags)
    assert done.returncode == 1 and message in done.stderr


def test_old_evidence_is_a_hold_that_only_a_passed_audit_lifts(model, riskfit, skipping, go_to):
    def audit(count, day):
        plans(count, seed=5).assign(site="lung", date=day).to_csv("log.csv", index=False)
        assert riskfit("audit", model, "log.csv").returncode == 0

    go_to(60)
    assert skipping()
    today = go_to(61)
    riskfit("release", model, "--reason=please")
    audit(19, today)
    assert not skipping()
    audit(20, today)
    assert skipping()
    audit(20, go_to(122))  # the same results again
    assert not skipping()
    audit(60, today)  # new to the ledger, but old
    assert not skipping()
    go_to(-5)  # a wrong clock
    assert not skipping()


def test_status_counts_savings_and_waiting_spot_checks(model, riskfit, triage, status, go_to):
    worklist = triage(model, fresh(), "--spot-check=0.3")
    triage(model, fresh())
    spots = worklist.id[worklist.spot_check].tolist()
    assert (status()["spot_checks_without_result"], status()["next_audit"]) == (spots, str(go_to(30)))
    assert (status()["plans"], status()["measurements_saved"]) == (60, (worklist.decision == "skip").sum())
    plans(60, seed=1).assign(site="lung").loc[lambda log: log.id.isin(spots[1:])].to_csv(
        "log.csv", index=False
    )
    riskfit("audit", model, "log.csv")
    assert f"no audit has seen: 1 ({spots[0]})" in riskfit("status", model).stdout


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:30]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"Linac B", b"Linac C")),
        lambda path: path.rename(path.with_name("9" + path.name)),
        lambda path: (path.parent / "copy.json").write_text("{}"),
    ],
)
def test_a_damaged_ledger_means_measure_until_a_release(model, riskfit, skipping, status, damage):
    riskfit("hold", model, "--machine=Linac B", "--reason=service")
    damage(next(model.glob("ledger/*hold*.json")))
    assert not skipping() and status()["holds"][0]["cause"] == "damage"
    riskfit("release", model, "--machine=Linac B", "--reason=serviced")
    assert not skipping()
    riskfit("release", model, "--reason=looked into")
    assert skipping()
    next(model.glob("ledger/*list*.json")).unlink()
    assert not skipping()


def test_another_models_ledger_is_damage_and_a_file_browsers_litter_is_not(
    model, riskfit, skipping, tmp_path
):
    assert skipping()
    (model / "ledger/Thumbs.db").write_text("x")
    assert skipping()
    other = shutil.copytree(Path(__file__).parent / "format_1/model", tmp_path / "other")
    riskfit("hold", other, "--reason=x")
    riskfit("release", other, "--reason=x")
    shutil.copytree(other / "ledger", model / "ledger", dirs_exist_ok=True)
    assert not skipping()


def test_people_writing_at_once_lose_nothing(model, riskfit):
    riskfit("hold", model, "--reason=first")
    ledgers = [Ledger.open(model) for _ in range(16)]  # none sees another's entry
    riskfit("release", model, "--reason=only the first")
    with ThreadPoolExecutor(8) as pool:
        holds = [Held(holds=[Hold(machine=None, reason=str(number))]) for number in range(16)]
        list(pool.map(Ledger.record, ledgers, holds))
    assert sorted(hold.reason for hold in recorded_holds(Ledger.open(model))) == sorted(map(str, range(16)))


def test_processes_that_write_at_once_and_are_killed_lose_nothing(tmp_path):
    code = (
        "import pathlib, sys; from riskfit.clinic.journal import Journal\n"
        "while True: print(Journal.read(pathlib.Path(sys.argv[1])).add('list', {'x': 'y' * 9999}), flush=True)"
    )
    command = [sys.executable, "-c", code, tmp_path]
    writers, issued = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)], []
    for writer in writers:
        issued += [writer.stdout.readline().strip() for _ in range(20)]
        writer.kill()
        issued += writer.communicate()[0].split()
    journal = Journal.read(tmp_path)
    assert not journal.damage and set(issued) <= journal.entries.keys() and len(set(issued)) >= 60


class Killed(BaseException):
    pass


def stop_at(monkeypatch, step, error):
    """Fail each write to the disk from the `step`-th on. A killed process cleans nothing up."""
    calls = iter(range(100))

    def guarded(function):
        def call(*arguments, **options):
            if next(calls) >= step:
                raise error
            return function(*arguments, **options)

        return call

    for owner, name in [(os, "fsync"), (Path, "replace"), (Path, "touch")]:
        monkeypatch.setattr(owner, name, guarded(getattr(owner, name)))
    if isinstance(error, Killed):
        monkeypatch.setattr(shutil, "rmtree", lambda path, **options: None)


@pytest.mark.parametrize("error", [Killed(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
def test_a_list_that_is_not_recorded_is_not_issued(model, riskfit, monkeypatch, error, tmp_path):
    fresh().to_csv("new.csv", index=False)
    for step in range(6):
        with monkeypatch.context() as patch:
            stop_at(patch, step, error)
            try:
                status = riskfit("triage", model, "new.csv", "-o", "list.csv").returncode
            except Killed:
                status = 1
        assert not Ledger.open(model).damage
        assert (tmp_path / "list.csv").exists() == (status == 0) == (step == 5)
    assert Ledger.open(model).of_kind(Listed)
    stop_at(monkeypatch, 0, OSError(errno.ENOSPC, "No space left on device"))
    done = riskfit("triage", model, "new.csv")
    assert (done.returncode, done.stdout) == (1, "") and "No space" in done.stderr


@pytest.mark.parametrize("step", [1, 2])
def test_an_alarm_that_could_not_be_written_still_holds(model, riskfit, monkeypatch, skipping, step):
    plans(30, seed=1).assign(site="lung", gpr=62).to_csv("log.csv", index=False)
    with monkeypatch.context() as patch:
        stop_at(patch, step, OSError(errno.ENOSPC, "No space left on device"))
        done = riskfit("audit", model, "log.csv")
    assert done.returncode == 3 and "could not be recorded" in done.stderr
    assert not skipping()


def test_no_output_may_go_into_the_ledger(model, riskfit):
    fresh().to_csv("new.csv", index=False)
    assert "only riskfit writes" in riskfit("triage", model, "new.csv", "-o", model / "ledger/a.csv").stderr


def test_a_workbook_and_a_page_put_the_plans_to_measure_first(model, riskfit, triage, browser_page, tmp_path):
    frame = fresh(30)
    frame.loc[:2, "id"] = ["=1+1", "<script>alert(1)</script>", "007"]
    worklist = triage(model, frame)
    for name in ("list.XLSX", "list.html"):
        assert riskfit("triage", model, "new.csv", "-o", name).returncode == 0
    book = pd.read_excel("list.XLSX", dtype=str, engine="openpyxl")
    assert book.decision.tolist() == sorted(worklist.decision)
    assert dict(zip(book.id, book.machine, strict=True)) == dict(zip(frame.id, frame.machine, strict=True))
    assert {cell.data_type for cell in openpyxl.load_workbook("list.XLSX").active["A"]} == {"s"}
    browser_page.set_viewport_size({"width": 375, "height": 700})
    browser_page.goto((tmp_path / "list.html").as_uri())
    assert browser_page.locator("td:first-child strong").all_inner_texts() == book.id.tolist()
    assert browser_page.evaluate("document.documentElement.scrollWidth") == 375


def test_output_in_a_legacy_code_page_does_not_crash(model, riskfit, monkeypatch):
    riskfit("hold", model, "--reason=γ 故障")
    monkeypatch.setattr(
        sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252", write_through=True)
    )
    assert main(["status", str(model)]) == 0
    assert rb"\u03b3" in written.getvalue()


def test_a_table_in_another_encoding_is_read_if_it_is_named(model, riskfit):
    plans(3, seed=1).assign(site="lung", id=["план1", "план2", "план3"]).to_csv(
        "a.csv", index=False, encoding="cp1251"
    )
    assert "план2" in riskfit("triage", model, "a.csv", "--encoding=cp1251", "--spot-check=1").stdout
    riskfit("audit", model, "a.csv", "--encoding=cp1251")
    assert "no audit has seen: 0" in riskfit("status", model).stdout


def test_the_example_runs_the_first_guides_commands(riskfit):
    riskfit("example", ".")
    since, today = pd.read_csv("since.csv"), pd.read_csv("today.csv")
    assert today.id.isin(since.id).all() and np.all(today.date == str(date.today()))
    for command in [
        "fit history.csv --target gpr --all-measured -o model",
        "triage model today.csv -o lists/1.csv",
        "triage model today.csv --spot-check 1 -o trial/1.csv",
        "audit model since.csv --all-measured",
        f"audit model since.csv --triage-since {date.today()} --worklists lists/",
    ]:
        assert riskfit(*command.split()).returncode == 0, command
    assert "skip" in set(pd.read_csv("lists/1.csv").decision)


def test_an_entry_that_is_deleted_with_its_receipt_is_damage(model, riskfit, skipping):
    riskfit("hold", model, "--reason=service")
    assert not skipping()
    for path in list(model.glob("ledger/*_hold_*")):
        path.unlink()
    assert not skipping()


def test_undated_results_are_evidence_only_for_the_day_of_their_list(model, riskfit, skipping, go_to):
    plans(60, seed=1).assign(site="lung").to_csv("log.csv", index=False)
    go_to(61)
    assert riskfit("audit", model, "log.csv").returncode == 0
    assert not skipping()  # which lists them
    go_to(100)
    riskfit("audit", model, "log.csv")
    assert skipping()
    go_to(122)
    assert not skipping()


def test_a_plan_that_an_audit_saw_fail_never_skips(model, riskfit, triage):
    first = triage(model, fresh(), NO_SPOTS).decision == "skip"
    fresh()[first][:1].assign(gpr=94, MU=np.nan).to_csv("log.csv", index=False)
    assert riskfit("audit", model, "log.csv").returncode == 0
    again = triage(model, fresh(), NO_SPOTS)[first]
    assert again.decision.tolist() == ["measure"] + ["skip"] * (first.sum() - 1)
