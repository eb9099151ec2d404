"""Where runs are tracked: an SQLite file, or a server that the user named."""

import re
from pathlib import Path, PurePath
from typing import Self
from urllib.parse import quote

from filelock import FileLock
from omegaconf import OmegaConf

from riskfit.component import Component
from riskfit.conf_dir import CONF

# MLflow reads these as it is imported. Without them it reports usage and fetches a model catalogue.
OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


class Tracking(Component):
    """The `tracking` settings."""

    uri: str
    experiment: str

    @classmethod
    def from_flags(cls, uri: str | None, experiment: str | None = None) -> Self:
        """The settings of `riskfit train`, unless others are given."""
        default = OmegaConf.load(CONF / "config.yaml").tracking
        return cls(uri=uri or default.uri, experiment=experiment or default.experiment)

    @property
    def database(self) -> Path | None:
        """The SQLite file; None for a server."""
        path = self.uri.removeprefix("sqlite:///")
        is_server = re.match(r"[\w.+-]{2,}:|databricks(-uc)?$", path)  # one letter is a drive
        return None if is_server else Path(path).expanduser().resolve()


def _quoted(path: str) -> str:
    return quote(path, safe="/:", errors="surrogateescape")


def sqlite_uri(database: PurePath) -> str:
    return f"sqlite:///{_quoted(database.as_posix())}"


def artifact_folder(database: PurePath) -> PurePath:
    return database.with_name(f"{database.stem}-artifacts")


def artifact_uri(database: PurePath) -> str:
    """The folder beside the file. On a share, as a mapped drive is, MLflow refuses the usual file://server/."""
    folder = artifact_folder(database).as_posix()
    return f"file://{'/' * (folder[0] != '/')}{_quoted(folder)}"


def lock(database: Path) -> FileLock:
    """One writer at a time: MLflow's migrations crash when raced, and a run would be logged twice."""
    return FileLock(database.with_name(f".{database.name}.lock"))
