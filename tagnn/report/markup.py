"""A table of text, as Markdown and as LaTeX. Its text stays text in both."""

import re
from collections.abc import Callable
from typing import NamedTuple

_LATEX = {sign: rf"\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""

    def widened(self, header: list[str], cells: Callable[[str], list[str]], note: str) -> "Table":
        """With more columns, whose cells follow from each row's first."""
        rows = [row + cells(row[0]) for row in self.rows]
        return Table(self.title, self.header + header, rows, f"{self.note} {note}".strip())

    def markdown(self) -> str:
        header, *rows = ("| " + " | ".join(map(_markdown, row)) + " |" for row in (self.header, *self.rows))
        rule = "|---|" + "--:|" * (len(self.header) - 1)
        return (
            "\n".join([f"## {_markdown(self.title)}", "", header, rule, *rows, "", _markdown(self.note)]).strip() + "\n"
        )

    def latex(self) -> str:
        """For the booktabs package."""
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        opening = [r"\begin{table}\centering\small", rf"\caption{{{_latex(f'{self.title}. {self.note}')}}}"]
        opening += [rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}", r"\toprule", header, r"\midrule"]
        return "\n".join([*opening, *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _markdown(text: str) -> str:
    r"""
    >>> print(_markdown("a_pgnn <b>|_x_\n< 1"))
    a_pgnn \<b>\|\_x\_ < 1
    """
    return re.sub(r"[\\`*\[\]|&~$]|<(?! )|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    r"""
    >>> print(_latex(r"5% & \x_{y}"))
    5\% \& \textbackslash{}x\_\{y\}
    """
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
