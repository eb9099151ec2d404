import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """Find a file of the public data sets, which are not part of the project, or skip."""
    root = Path(os.environ.get("RISKFIT_DATA", Path(__file__).parents[2] / "shared" / "data"))

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"needs the public data {name}; set RISKFIT_DATA to the folder that holds it")
        return root / name

    return find


@pytest.fixture
def riskfit(tmp_path, monkeypatch, capsys):
    """Run a command in this process, in an empty folder. Much quicker than a new interpreter."""
    from riskfit.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return subprocess.CompletedProcess(words, status, *capsys.readouterr())

    return run


@pytest.fixture
def riskfit_process(tmp_path):
    """Run a command as a user would, in an empty folder."""

    def run(*words, **options):
        command = [sys.executable, "-m", "riskfit", *map(str, words)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)

    return run


@pytest.fixture
def browser_page():
    """A Playwright page in the Chromium on PATH, or skip."""
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser.new_page(viewport={"width": 1440, "height": 900})
