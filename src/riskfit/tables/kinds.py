"""The kinds of column that a QA log holds, by name. Each pattern searches a name's `words`."""

import re

from riskfit.tables.names import words

RESULT = "another result of the measurement"
WHEN = "a date or time"
ROW_NUMBER = "a row number"
IDENTIFIER = "an identifier"

DATE = r"\b(date|datum|fecha|datetime|timestamp|creation)\b|(qa|meas|plan|mess)dat(e|um)|^day$"
MEASURED = r"\b(qa|psqa|meas|mess|deliver|test|verif)"
OTHER_EVENT = r"\b(plan|creat|treat|tx|start|approv|review|sim|ct\b|due|export|report|calib|modif)"

_DETECTOR = r"\b(epid|portal|arc ?check|map ?check|delta 4|octavius|matri ?xx|film)\b"

NOT_FEATURES = {
    "riskfit's own bookkeeping": (
        r"^(spot ?check|decision|reason|score|cutoff|model|file|label|fraction group|beam|feature version"
        r"|machine profile|warnings|period|repeat|predicted|lower|upper)$"
    ),
    WHEN: rf"{DATE}|^((qa|meas\w*|start|end) )?(time|year|month|week|weekday|quarter|zeit|uhrzeit)$",
    RESULT: (
        r"gamma|γ|gpr|\b(gp|gi|dta|dd|gc)\b|^(g|pr) (\d\d$|\d ([%/] )*\d)"  # gamma by name
        r"|\d (%|p|pct) (/ )?(\d+ )+mm|\d mm (/ )?(\d+ )+%|\d % / \d|^\D{0,12}\d / \d( \D+)?$|(^|\D )[1-5] [1-5]$"
        r"|\b(pass|fail)(e[ds]|ing|ures?)? ?(rate|fail)?\b|^p / f$|^((total|n|num|number of) )?points\b"
        r"|\b(action|re ?plan(ned)?)\b"
        r"|\b(results?|outcome|verdict|status|ok|accepted|approved|tolerance|agreement|bestanden|ergebnis)\b"
        r"|\b((re)?measured|meas|measurement|chamber|qa|psqa)\b"
        rf"|{_DETECTOR}"
        r"|\b(dose|point|abs|percent) ?(diff|dev|err|ratio|discrep|abweich)|\b(delta dose|δ ?d|point dose)"
        r"|^((%|mean|median|avg|max|min|rel|relative) )?(diff|difference|dev|deviation|error)( %| pct)?$"
    ),
    "a setting of the measurement": (
        r"^(threshold|distance|use global|use van dyk)( %| mm)?$|^(summary|comparison) type$"
        r"|^(norm dose|daily corr)|\b(detector|criteri(a|on))\b"
    ),
    IDENTIFIER: (
        r"\b(id|uid|uuid|guid|accession|serial|filename|file path)\b|(plan|instance|case)u?id\b"
        r"|^(rt )?(plan|case|course|kurs|study|record|sample|file)( ?(name|label|no|nr|num|number|#))?$"
        r"|^(beam|field)( ?(name|label|no|nr|number|#))?$|^data set [ab]$|^(identifier|path)$"
    ),
    ROW_NUMBER: r"^(|#|n[or]|num|number|index|idx|row( no| number)?|line|s (/ )?no?|lfd nr|unnamed \d+)$",
    "a column without a name": r"^column \d+$",
    "free text": r"\b(comments?|notes?|remarks?|description|kommentar|bemerkung(en)?)\b",
}
# Cells that show a column to be about the measurement, under any name.
MEASUREMENT_CELL = rf"^(pass(ed)?|fail(ed)?|(not )?ok|warning)$|\d % (/ )?(\d+ )+mm|{_DETECTOR}"

MACHINE_WORD = r"\b(machine|linac|unit|room|accelerator|radiation dev|maschine|gerat|beschleuniger)"
MACHINE = rf"^((treatment|tx|delivery|qa) )?{MACHINE_WORD}( ?(id|name|no|nr|number|#|model|type))?$"
OTHER_KIND = r"\b(mv|fff|energy|mlc|site|technique|vmat|imrt|sbrt|srs)\b"  # 0/1 columns of other kinds
KIND_FLAG = r"^(\d+ (mv|x|fff)( fff)?|vmat|imrt|sbrt|srs)( flag)?$"
PLACE = (
    rf"{MACHINE}|^((treatment|tx|body|anatomical|anatomic|disease|tumou?r) )?(site|region|clinic|hospital"
    r"|cent(er|re))( id| name)?$"
)
ALWAYS_CATEGORY = rf"{PLACE}|^((beam|nominal|photon) )?(energy|energie|technique)( mv)?$"

BEAM = r"^(beam|field|arc)( ?(name|label|id|no|nr|number|#))?$"

PLAN_IDS = [  # best first
    r"^(rt ?)?plan ?u?id$|^id plan$",
    r"^(sop ?instance ?)?u?id$|^identifier$",
    r"\bplan u?id$|^(plan|case|qa|study|record|sample) ?(id|no|nr|num|number|#)$",
    r"^(rt ?)?plan( ?(name|label))?$|^case$",
]


def is_kind(name: str, pattern: str) -> bool:
    return bool(re.search(pattern, re.sub(r" column \d+$", "", words(name))))
