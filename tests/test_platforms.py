"""What an install elsewhere relies on. scripts/tour.py and scripts/wine try the real thing."""

import argparse
import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path, PurePosixPath, PureWindowsPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from riskfit.cli.main import _expand_patterns
from riskfit.tracking.store import artifact_uri

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
DECLARED = {canonicalize_name(each.name): each for each in map(Requirement, PROJECT["dependencies"])}


def test_what_is_imported_is_declared_and_nothing_else():
    imported = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    installed = packages_distributions()
    providers = {
        name: set(map(canonicalize_name, installed.get(name, [name])))
        for name in imported - sys.stdlib_module_names - {"riskfit"}
    }
    assert not [name for name, packages in providers.items() if not packages & DECLARED.keys()]
    assert not DECLARED.keys() - set().union(*providers.values())


def test_each_dependency_is_pinned_within_its_range():
    pins = re.findall(r"(?m)^([\w-]+)==(\S+)", (ROOT / "scripts/pins.txt").read_text(encoding="utf-8"))
    versions = {canonicalize_name(name): version for name, version in pins}
    assert not [name for name, wanted in DECLARED.items() if versions[name] not in wanted.specifier]


def test_patterns_are_expanded_as_a_posix_shell_would(tmp_path):
    folder = tmp_path / "[new]"
    folder.mkdir()
    for name in ("b.dcm", "a.dcm", "c.csv"):
        (folder / name).touch()
    arguments = argparse.Namespace(plans=[folder / "*.dcm", folder / "*.xls", folder], where=["site=*"])
    _expand_patterns(arguments)
    assert [path.name for path in arguments.plans] == ["a.dcm", "b.dcm", "*.xls", "[new]"]
    assert arguments.where == ["site=*"]


def test_the_artifacts_address_names_no_host_which_mlflow_would_refuse():
    assert artifact_uri(PureWindowsPath(r"\\server\share\a b.db")) == "file:////server/share/a%20b-artifacts"
    assert artifact_uri(PureWindowsPath(r"D:\QA\ł.db")) == "file:///D:/QA/%C5%82-artifacts"
    assert artifact_uri(PurePosixPath("/qa/#1.db")) == "file:///qa/%231-artifacts"
