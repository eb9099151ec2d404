"""Where runs are tracked: an SQLite file, or a server that the user named."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from filelock import FileLock
from omegaconf import DictConfig, OmegaConf

from riskfit.component import Component
from riskfit.conf_dir import CONF
from riskfit.errors import InputError

# MLflow reads these as it is imported. Without them it reports usage and fetches a model catalogue.
OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


class Tracking(Component):
    """The `tracking` settings."""

    uri: str
    experiment: str

    @classmethod
    def from_config(cls, config: DictConfig) -> Self | None:
        if config.get("tracking") is None:
            return None
        values: Any = (
            OmegaConf.to_container(config.tracking, resolve=True)
            if OmegaConf.is_dict(config.tracking)
            else {}
        )
        if set(values) != set(cls.model_fields) or not all(values.values()):
            raise InputError(
                "tracking takes tracking.uri and tracking.experiment; tracking=null turns it off."
            )
        return cls(**{key: str(value) for key, value in values.items()})

    @classmethod
    def from_flags(cls, uri: str | None, experiment: str | None = None) -> Self:
        """The settings of `riskfit train`, unless others are given."""
        default = OmegaConf.load(CONF / "config.yaml").tracking
        return cls(uri=uri or default.uri, experiment=experiment or default.experiment)

    @property
    def database(self) -> Path | None:
        """The SQLite file; None for a server."""
        path = self.uri.removeprefix("sqlite:///")
        return None if re.match(r"[\w+]+:/", path) else Path(path).expanduser().resolve()


def hide_password(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(os.fsencode(database))}"


def artifact_root(database: Path) -> Path:
    return database.with_name(f"{database.stem}-artifacts")


def lock(database: Path) -> FileLock:
    """One writer at a time: MLflow's migrations crash when raced, and a run would be logged twice."""
    return FileLock(database.with_name(f".{database.name}.lock"))


def follow_move(database: Path) -> None:
    """MLflow keeps the artifacts' absolute path. Correct it if the store was moved or copied with them."""
    here = artifact_root(database).as_uri()
    try:
        with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
            for (old,) in connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
                if old != here and old.startswith("file:") and old.endswith(here[here.rindex("/") :]):
                    for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                        connection.execute(
                            f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, here)
                        )
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"Cannot use {database} as an MLflow store: {error}. Name another file, or move this one away "
            "and rebuild it with `riskfit collect`."
        ) from error
