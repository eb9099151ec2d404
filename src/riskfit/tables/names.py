"""Column names: when two are the same, and which are about a person."""

import re
import unicodedata
from functools import lru_cache

_PATIENT = r"(patient(en|e|s)?|paciente|paziente|subject|pat|pt)"
_NAME_OR_BIRTH = re.compile(
    rf"\b({_PATIENT} ?(s )?(name|initials)s?|(sur|first|last|given|family|full|middle|fore|nach|vor) ?names?"
    r"|prenom|apellidos?|cognome|dob|d o b|yob|born|naissance|nacimiento|nascita|geb)\b|birth|geburt|geboorte"
    rf"|^(name|nom|nombre|nome|naam|initials)( (of |du |del )?{_PATIENT}| column)?( \d+)?$"
)
_PATIENT_ID = re.compile(
    rf"\b({_PATIENT} ?(id|no|nr|num|number|nummer|code|key)|id {_PATIENT}|mrn|urn|nhs|ssn|pid"
    rf"|medical record|(hospital|chart) (id|no|number))\b|^{_PATIENT}( column \d+)?$"
)
_STAFF = re.compile(
    r"\b(physicist|physiker|physician|doctor|arzt|oncologist|dosimetrist|planner|therapist|operator"
    r"|user(name)?|reviewer|approver|author|staff|initials|signature)\b|^(dr|md|by)( name)?$"
    r"|\b(measured|checked|approved|reviewed|performed|planned|created|signed|done|analy[sz]ed|qa) by\b"
)
_TRAIT = re.compile(r"\b(age|sex|gender|address|phone|e ?mail)\b")


def _plain(text: str) -> str:
    """Without accents, invisible characters, superscripts and the like."""
    letters = unicodedata.normalize("NFKD", text)
    return "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf"))


def normal_name(text: str) -> str:
    """Fold case, accents and spacing: `Plan ID`, `plan_id` and `PlanID` agree; `a_1_5` and `a_15` do not."""
    spaced = re.sub(r"[\s_.\-‐–]+", " ", _plain(text).casefold())
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


@lru_cache(maxsize=8192)
def words(name: str) -> str:
    """A name as lower-case words for patterns to search: `QADate_3%/2mm` is `qa date 3 % / 2 mm`."""
    split = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", _plain(name))
    return " ".join(re.findall(r"[^\W\d_]+|\d+|[%/#]", split.casefold()))


def is_name_or_birth(name: str) -> bool:
    """Whether a column holds people's names or birth dates, which must reach no output."""
    return bool(_NAME_OR_BIRTH.search(words(name)))


def is_patient_id(name: str) -> bool:
    return bool(_PATIENT_ID.search(words(name).replace("#", "no")))


def identifies_person(name: str) -> bool:
    """Whether a column says who someone is, patient or staff."""
    return is_name_or_birth(name) or is_patient_id(name) or bool(_STAFF.search(words(name)))


def is_personal(name: str) -> bool:
    """Whether a column identifies or describes a person."""
    return identifies_person(name) or bool(_TRAIT.search(words(name)))
