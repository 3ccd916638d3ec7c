"""A table as CSV, Markdown and LaTeX. In each, a name is only ever text."""

import csv
import io
import re
from typing import Any

from statewise.report.tables import Cell, Estimate, Number, Table
from statewise.report.text import printable

FORMULA_STARTS = ("=", "+", "-", "@")
LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    # A row that starts with [ or * would be read as an argument of the \\ before it.
    | {char: f"{{{char}}}" for char in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


def to_csv(table: Table) -> str:
    """Exact numbers under lower-case titles. An interval's ends get a column each."""
    columns = table.columns
    records = [
        {
            re.sub(r"\W+", "_", title.lower()).strip("_") + suffix: value
            for title in columns
            if title in row
            for suffix, value in _fields(row[title]).items()
        }
        for row in table.rows
    ]
    text = io.StringIO()
    titles = {title: None for record in sorted(records, key=len)[::-1] for title in record}
    writer = csv.DictWriter(text, list(titles), lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def _fields(cell: Cell) -> dict[str, Any]:
    if isinstance(cell, Estimate):
        low, high = cell.interval or (None, None)
        return {"": cell.value, "_low": low, "_high": high}
    if isinstance(cell, Number):
        return {"": cell.value}
    if isinstance(cell, str):
        # The apostrophe stops a spreadsheet from running the text as a formula.
        return {"": "'" * cell.lstrip().startswith(FORMULA_STARTS) + printable(cell)}
    return {"": cell}


def to_markdown(table: Table) -> str:
    numeric = list(table.columns.values())
    rows = [
        [
            cell if is_number else re.sub(r"[\\`*_\[\]<>|$~&]", r"\\\g<0>", cell)
            for cell, is_number in zip(row, numeric, strict=True)
        ]
        for row in table.text()
    ]
    rule = ["--:" if is_number else ":--" for is_number in numeric]
    return "".join(f"| {' | '.join(row)} |\n" for row in [list(table.columns), rule, *rows])


def to_latex(table: Table) -> str:
    """A tabular for the booktabs package."""
    numeric = list(table.columns.values())
    rows = [
        [
            _latex_number(cell) if is_number else _latex_text(cell)
            for cell, is_number in zip(row, numeric, strict=True)
        ]
        for row in table.text()
    ]
    title, *body = (" & ".join(row) + r" \\" for row in [list(table.columns), *rows])
    alignment = "".join("r" if is_number else "l" for is_number in numeric)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", title, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(LATEX))


def _latex_number(text: str) -> str:
    return re.sub(r"(?<!e)-", "$-$", text)
