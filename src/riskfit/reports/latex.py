"""Tables as LaTeX that compiles whatever the labels hold."""

import re
import unicodedata
from collections.abc import Sequence

from riskfit.reports.comparison import Table

_A_PAGE = 36  # rows
_PREAMBLE = r"""% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a wide table shrinks to fit.
\providecommand{\resizebox}[3]{#3}"""
_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_ESCAPES = (
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"\\text{name}{{}}" for char, name in _NAMED.items()}
    | {char: f"{{{char}}}" for char in "[]*`"}  # after a row's end, the first three would be its options
    | {"±": r"$\pm$", "…": r"\ldots{}", '"': r"\texttt{\char34}"}
)


def _escaped(text: str) -> str:
    def one(char: str) -> str:
        accented = char <= "ÿ" and unicodedata.normalize("NFD", char)[0].isascii() and char.isalpha()
        if char in _ESCAPES or " " <= char <= "~" or accented:
            return _ESCAPES.get(char, char)
        # pdfLaTeX stops at a letter that it lacks. The Unicode engines, which define \Umathchar, do not.
        code = f"(U+{ord(char):04X})"
        return (
            rf"\ifdefined\Umathchar{{}}\char{ord(char)}{{}}\else{code}\fi{{}}" if char.isprintable() else code
        )

    return re.sub(r"(?<![^ {}])-(?=\d)", "$-$", "".join(map(one, text))).replace("--", "-{}-")


def _float(table: Table, start: int) -> str:
    header, *lines = (
        " & ".join(map(_escaped, line)) + r" \\" for line in [table.header, *table.cells[start:][:_A_PAGE]]
    )
    caption = f"{table.title}{', continued' * bool(start)}. {table.legend}".replace("\n", " ").strip()
    columns = "l" * table.label_count + "r" * (len(table.header) - table.label_count)
    return "\n".join(
        [
            *(r"\begin{table}", r"\centering", rf"\caption{{{_escaped(caption)}}}"),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *lines, r"\bottomrule"),
            *(r"\end{tabular}}", r"\end{table}"),
        ]
    )


def as_latex(tables: Sequence[Table]) -> str:
    floats = [_float(table, start) for table in tables for start in range(0, len(table.cells), _A_PAGE)]
    return "\n\n".join([_PREAMBLE, *floats]) + "\n"
