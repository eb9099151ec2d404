"""Masking of the patient's name, ID and birth date where a file name or label repeats them."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import groupby, permutations
from pathlib import Path

MASK = "[patient]"
_DISTINCTIVE = 5  # characters; anything shorter is masked only as a whole word, so Li leaves Liver alone
_LABEL_LENGTH = 16  # the most that DICOM allows
# Words in the names of phantoms and anonymised patients, which identify nobody.
_NOT_NAMES = {
    *("anon", "anonymized", "anonymous", "patient", "phantom", "plan", "qa", "test", "unknown"),
    *("eclipse", "elements", "pinnacle", "raystation"),
}
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "æ": "ae"})
_STROKES = str.maketrans("øłđı", "oldi")


@lru_cache(maxsize=4096)  # mostly asked for single characters
def _squeezed(text: str) -> str:
    """Letters and digits alone, without case or accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold()))).translate(_STROKES)


def identifiers(names: Iterable[str], ids: Iterable[str], birth_date: str, system: str) -> frozenset[str]:
    """The spellings to mask. `system` is the planning system, after which test patients are often named."""
    found = set()
    for name in names:
        for spelling in {name, name.lower().translate(_UMLAUTS)}:
            words = [word for word in map(_squeezed, re.split(r"[\^=\\\s,._-]+", spelling)) if word]
            found.update(words)
            for first, second in permutations(words[:4], 2):  # DoeJane, JDoe, DoeJ
                found.update((first + second, first[0] + second, first + second[0]))
    found -= {*_NOT_NAMES, _squeezed(system)}
    for patient_id in map(_squeezed, ids):
        found.add(patient_id)
        number = "".join(filter(str.isdigit, patient_id)).lstrip("0")
        if len(number) >= _DISTINCTIVE - 1:  # the ID without its prefix or zeros
            found.add(number)
    if date := re.fullmatch(r"(\d\d)(\d\d)(\d\d)(\d\d)", _squeezed(birth_date)):
        century, short_year, month, day = date.groups()
        for year in (century + short_year, short_year):
            found.update((year + month + day, day + month + year, month + day + year))
    return frozenset(word for word in found if len(word) > 1 or not word.isascii())


def _is_word_edge(text: str, index: int) -> bool:
    if index in (0, len(text)):
        return True
    before, after = text[index - 1], text[index]
    if not (before.isalnum() and after.isalnum()) or before.isdigit() != after.isdigit():
        return True
    caseless = before.isalpha() and before.lower() == before.upper()  # such scripts may use no spaces
    return caseless or (before.islower() and after.isupper())


def masked(text: str, secrets: Collection[str]) -> str:
    """`text` with MASK in place of each of `secrets`, whatever its case, accents and separators."""
    composed = unicodedata.normalize("NFC", text)
    letters = list(map(_squeezed, composed))
    squeezed = "".join(letters)
    if len(composed) == _LABEL_LENGTH:  # a name may have been cut short
        starts = {(secret, secret[:end]) for secret in secrets for end in range(_DISTINCTIVE, len(secret))}
        secrets = [
            *secrets,
            *(start for name, start in starts if name.isalpha() and squeezed.endswith(start)),
        ]
    secrets = [secret for secret in secrets if secret in squeezed]
    if not secrets:
        return text
    places = [index for index, letter in enumerate(letters) for _ in letter]
    hidden: set[int] = set()
    for secret in secrets:
        at = squeezed.find(secret)
        while at >= 0:
            start, end = places[at], places[at + len(secret) - 1] + 1
            unmistakable = len(secret) >= _DISTINCTIVE and composed[start:end].isalnum()
            if unmistakable or (_is_word_edge(composed, start) and _is_word_edge(composed, end)):
                hidden.update(range(start, end))
            at = squeezed.find(secret, at + 1)
    if not hidden:
        return text
    runs = groupby(range(len(composed)), hidden.__contains__)
    return "".join(MASK if hide else "".join(composed[index] for index in run) for hide, run in runs)


def masked_file_name(path: Path, secrets: Collection[str], header_known: bool = True) -> str:
    """The base name alone, since folders are often named after patients."""
    name = os.fsencode(path.name).decode("utf-8", "replace")  # invalid bytes could not be written out
    if not header_known:  # Varian's pattern, RP.<PatientID>.<label>.dcm, but not RP.<UID>.dcm
        name = re.sub(r"^(R[A-Z]\.)(?!\d+(\.\d+){3})[^.]+(?=\..+\.)", rf"\1{MASK}", name)
    return masked(name, secrets)
