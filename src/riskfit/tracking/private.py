"""The one thing that riskfit does to MLflow's tables, because its API cannot: change where artifacts are."""

import sqlite3
from contextlib import closing
from pathlib import Path

_LOCATIONS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def relocate(database: Path, old: str, new: str) -> None:
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for table, columns in _LOCATIONS.items():
            for column in columns:
                connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, new))
