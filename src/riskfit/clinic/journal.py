"""A folder of files that are only ever added, in which loss and damage show.

No lock is taken, since locks are not to be trusted on a shared drive. An entry is written under a hidden
name, flushed to the disk and renamed, so it is there whole or not at all. Its name ends in a checksum of
itself and of a random number in it, so two writers never collide and an edit shows. An empty receipt stands
beside each entry, so a deletion shows too. If both go, the gap in the numbers shows, unless they were the last.

The receipt follows its entry, so a kill between the two is harmless. For an `urgent` entry, such as a hold,
it goes first: if the entry then can't be written, the lone receipt reads as damage, and damage means "measure".
"""

import hashlib
import json
import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from riskfit.files import staged

_NAME = re.compile(r"(?P<title>(?P<number>\d+)_.+)_(?P<checksum>[0-9a-f]{16})\.json")
RECEIPT = ".receipt"
_LITTER = re.compile(r"(?i)\..*|thumbs\.db|desktop\.ini")  # a write in progress, or a file browser's own


@dataclass
class Journal:
    folder: Path
    entries: dict[str, Any]  # by file name, oldest first
    damage: dict[str, str]  # by file name: how it is now, so that further damage is told apart
    last: int  # the highest number in use. Numbers order the entries, since two computers' clocks may differ

    @classmethod
    def read(cls, folder: Path) -> "Journal":
        journal = cls(folder, {}, {}, 0)
        try:
            with os.scandir(folder) as found:
                files = {file.name: file for file in found if not _LITTER.fullmatch(file.name)}
        except FileNotFoundError:
            return journal
        except OSError:
            return cls(folder, {}, {folder.name: "unreadable"}, 0)
        receipts = {name for name in files if name.endswith(RECEIPT)}
        journal.damage = {name: "changed" for name in receipts if files[name].stat().st_size}
        names = (files.keys() - receipts) | {name.removesuffix(RECEIPT) + ".json" for name in receipts}
        for name in sorted(names, key=lambda name: (_number(name), name)):
            journal._load(name)
            if _number(name) > journal.last + 1:  # two writers may repeat a number, but none leaves one out
                journal.damage[f"the entry after number {journal.last}"] = "missing"
            journal.last = _number(name)
        return journal

    def _load(self, name: str) -> None:
        try:
            content = (self.folder / name).read_bytes()
        except OSError as error:
            self.damage[name] = "missing" if isinstance(error, FileNotFoundError) else "unreadable"
            return
        parts = _NAME.fullmatch(name)
        if parts and parts["checksum"] == _checksum(parts["title"], content):
            self.entries[name] = json.loads(content)["entry"]
        else:
            self.damage[name] = f"changed to {_checksum('', content)}"

    def add(self, label: str, entry: dict[str, Any], urgent: bool = False) -> str:
        """Write an entry for good, and return its file's name. Raises OSError if that can't be done."""
        title = f"{self.last + 1:06}_{label}"
        content = json.dumps({"entry": entry, "salt": secrets.token_hex(8)}, allow_nan=False).encode("utf-8")
        path = self.folder / f"{title}_{_checksum(title, content)}.json"
        self.folder.mkdir(exist_ok=True)
        if urgent:
            path.with_suffix(RECEIPT).touch()
        with staged(path) as scratch, scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # a network drive may report a full disk only now
        if not urgent:
            path.with_suffix(RECEIPT).touch()
        self.entries[path.name], self.last = entry, self.last + 1
        return path.name


def _number(name: str) -> int:
    parts = _NAME.fullmatch(name)
    return int(parts["number"]) if parts else 0


def _checksum(title: str, content: bytes) -> str:
    return hashlib.sha256(title.encode("utf-8") + content).hexdigest()[:16]
