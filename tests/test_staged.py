"""Output is written whole or not at all, and a failure names the user's path."""

import errno
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from riskfit.errors import InputError
from riskfit.files import check_output, staged, write_text


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def failing(code):
    def fail(*args, **options):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_full_disk_names_the_output_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Path, "write_text", failing(errno.ENOSPC))
    with (
        pytest.raises(InputError, match=r"^Cannot write model: No space .* Make room") as error,
        staged(Path("model")) as scratch,
    ):
        write_text(scratch / "weights.json", "{}")
    assert not names(tmp_path)
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


def test_the_loser_of_a_race_leaves_the_winners_folder(tmp_path):
    with (
        pytest.raises(InputError, match=r"model: .* written there first"),
        staged(tmp_path / "model") as mine,
    ):
        write_text(mine / "mine", "")
        with staged(tmp_path / "model") as theirs:
            write_text(theirs / "theirs", "")
        assert names(mine) == ["mine"]  # live scratch is not taken for abandoned
    assert (names(tmp_path), names(tmp_path / "model")) == (["model"], ["theirs"])


def test_an_empty_folder_is_filled_where_none_can_be_replaced(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    monkeypatch.setattr(Path, "replace", failing(errno.EACCES))  # as on Windows
    with staged(tmp_path / "model") as scratch:
        scratch.mkdir()
        (scratch / "a").touch()
    assert names(tmp_path / "model") == ["a"]


def test_permissions_are_ordinary_or_those_of_what_is_replaced(tmp_path):
    (tmp_path / "plain").mkdir()
    with staged(tmp_path / "a.csv") as scratch:
        assert {folder.stat().st_mode for folder in scratch.parents[:2]} == {
            (tmp_path / "plain").stat().st_mode
        }
        scratch.touch()
    (tmp_path / "a.csv").chmod(0o660)
    mode = (tmp_path / "a.csv").stat().st_mode
    write_text(tmp_path / "a.csv", "new")
    assert (tmp_path / "a.csv").stat().st_mode == mode


def test_the_next_write_clears_what_a_killed_command_left(tmp_path):
    code = "import os, pathlib, riskfit.files as f\nwith f.staged(pathlib.Path('a')) as s: s.touch(); os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 9
    assert len(names(tmp_path)) == 1
    for name in (".riskfit-old", ".riskfit-elsewhere"):
        (tmp_path / name).mkdir()
    os.utime(tmp_path / ".riskfit-old", (0, 0))
    write_text(tmp_path / "b", "")
    assert names(tmp_path) == [".riskfit-elsewhere", "b"]


def test_a_file_that_is_held_for_a_moment(tmp_path, monkeypatch):
    attempts = iter([failing(errno.EACCES), Path.replace])
    monkeypatch.setattr(Path, "replace", lambda *paths: next(attempts)(*paths))
    write_text(tmp_path / "list.csv", "new")
    assert (tmp_path / "list.csv").read_bytes() == b"new"


def test_a_file_that_is_open_in_excel(tmp_path, monkeypatch):
    path = tmp_path / "list.csv"
    path.write_bytes(b"old")
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"list\.csv: .* open in Excel"):
        patch.setattr(Path, "open", failing(errno.EACCES))
        check_output(path, [])
    monkeypatch.setattr(Path, "replace", failing(errno.EACCES))
    with pytest.raises(InputError, match=r"list\.csv: .* open in Excel"):
        write_text(path, "new")
    assert (names(tmp_path), path.read_bytes()) == (["list.csv"], b"old")
