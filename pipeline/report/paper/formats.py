"""Writes a table as LaTeX, Markdown and CSV. Users' text stays text in each."""

import csv
import io
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pylatexenc.latexencode import unicode_to_latex

from pipeline.selection.leaderboard import as_cell

_METHODS_IN_A_BLOCK = 3  # the columns of numbers that fit a page beside the first
Data = Sequence[dict[str, Any]]  # a row for each value, with numbers as numbers


class Numbers(str):
    """A cell of numbers, whose hyphens are minus signs."""


class Table(NamedTuple):
    """With `widths`, which are shares of the line, cells wrap and the table may run over several pages."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    data: Data
    widths: Sequence[float] = ()
    has_method_columns: bool = False


class Figure(NamedTuple):
    name: str
    caption: str
    pdf: bytes
    data: Data = ()


def _escaped(text: str) -> str:
    if isinstance(text, Numbers):
        return text.replace("-", "$-$")
    escaped = unicode_to_latex(" ".join(text.split()), unknown_char_policy="unihex", unknown_char_warning=False)
    return re.sub(r"-(?=-)", "-{}", escaped)


def _breakable(text: str) -> str:
    """Lets a long path, list or hash wrap."""
    pieces = (re.findall(r".{1,16}$|.{1,15}[,/_.:=]|.{1,16}", word) for word in text.split())
    return " ".join(r"\allowbreak{}".join(map(_escaped, own)) for own in pieces)


def _stacked(text: str) -> str:
    """Puts a long label on several lines, or its table would have to shrink."""
    lines = (
        [text] if isinstance(text, Numbers) else textwrap.wrap(text, 30, break_long_words=False, break_on_hyphens=False)
    )
    stack = r"\\{}".join(map(_escaped, lines))
    return r"\begin{tabular}[t]{@{}l@{}}" + stack + r"\end{tabular}" if len(lines) > 1 else stack


def _row(cells: Iterator[str]) -> str:
    return "{}" + " & ".join(cells) + r" \\"  # the braces keep a leading [ or * from being read as part of the last \\


def latex(table: Table) -> str:
    caption = rf"\caption{{{_escaped(table.caption)}}}\label{{tab:{table.name}}}"
    if table.widths:
        columns = "".join(
            rf">{{\raggedright\arraybackslash}}p{{\dimexpr {w}\linewidth-2\tabcolsep}}" for w in table.widths
        )
        head = [r"\toprule", _row(map(_escaped, table.header)), r"\midrule"]
        lines = [
            rf"{{\small\begin{{longtable}}{{{columns}}}",
            caption + r" \\",
            *head,
            r"\endfirsthead",
            *head,
            r"\endhead",
        ]
        lines += [*(_row(map(_breakable, row)) for row in table.rows), r"\bottomrule", r"\end{longtable}}"]
        return "\n".join(lines) + "\n"
    lines, size = [r"\begin{table}[htbp]", r"\centering\small", caption + r"\smallskip"], _METHODS_IN_A_BLOCK
    rest = range(1, len(table.header))
    for block in [rest[at : at + size] for at in range(0, len(rest), size)] if table.has_method_columns else [rest]:
        header, *rows = (_row(_stacked(row[at]) for at in (0, *block)) for row in (table.header, *table.rows))
        lines += [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'l' * len(block)}}}",
        ]
        lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}\par\medskip"]
    return "\n".join([*lines, r"\end{table}"]) + "\n"


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return text if isinstance(text, Numbers) else re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", " ".join(text.split()))

    header, *rows = ("| " + " | ".join(map(escaped, row)) + " |" for row in (table.header, *table.rows))
    return "\n".join([escaped(table.caption), "", header, "|---" * len(table.header) + "|", *rows]) + "\n"


def as_csv(data: Data) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerows([data[0], *(map(as_cell, row.values()) for row in data)])
    return text.getvalue()


def preview(tables: Sequence[Table], figures: Sequence[Figure]) -> str:
    """Returns a document that shows every table and figure, and how to include each."""
    lines = [r"\documentclass{article}", r"\usepackage[T1]{fontenc}", r"\usepackage[margin=1in]{geometry}"]
    lines += [r"\usepackage{amsmath,amssymb,array,booktabs,graphicx,lmodern,longtable,textcomp}", r"\begin{document}"]
    lines += [rf"\input{{{table.name}}}" for table in tables if not table.widths]
    for each in figures:
        caption = rf"\caption{{{_escaped(each.caption)}}}\label{{fig:{each.name}}}"
        lines += [r"\begin{figure}[htbp]", rf"\centering\includegraphics{{{each.name}}}", caption, r"\end{figure}"]
    lines += [r"\clearpage\appendix\section{Details of the experiments}"]
    return "\n".join([*lines, *(rf"\input{{{t.name}}}" for t in tables if t.widths), r"\end{document}"]) + "\n"
