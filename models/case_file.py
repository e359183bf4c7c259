"""The tables of a MATPOWER case file, which is a MATLAB function.

No code is run. So each statement must either give a field a plain value or be known to change
nothing, and each field must either be modelled or be known not to enter the DC optimum.
"""

import math
import re
from collections.abc import Iterator

import numpy as np

from ccopt import InputError

from .grid import abridge

_COLUMNS_NEEDED = {
    "bus": 5,
    "gen": 10,
    "branch": 11,
    "baseMVA": 1,
    "gencost": 5,
    "dcline": 17,
    "dclinecost": 5,
}
_OPTIONAL = ("dcline", "dclinecost")
_MAY_BE_INFINITE = {  # Columns of limits, from 0.
    "bus": [11, 12],
    "gen": [3, 4, 8, 9],
    "branch": [5, 6, 7, 11, 12],
    "dcline": range(9, 15),
}
_WITHOUT_EFFECT = ("version", "areas", "f", "et", "success", "iterations")  # Labels and results.
_EXTENSIONS = {
    "user constraints": ("A", "l", "u"),
    "user costs": ("N", "Cw", "H", "fparm"),
    "user variables": ("z0", "zl", "zu"),
    "interface limits": ("if",),
    "zonal reserves": ("reserves",),
    "soft limits": ("softlims",),
    "callbacks": ("userfcn",),
    "DC grids": ("dcpol", "dcbus", "dcconv", "dcbranch", "busdc", "convdc", "branchdc"),
}

_COMMENT_OR_TEXT = re.compile(r"""\.\.\..*\n|[%#].*|((?<![\]\w)}.])'[^'\n]*'|"[^"\n]*")""")
_STATEMENT = re.compile(r"(?:\[[^\][=]*\]|\{[^{}=]*\}|\((?:[^()\n]|\([^()\n]*\))*\)|[^;,\n])+")
_HEADER = re.compile(r"function\s*\[?\s*(\w+)\s*\]?\s*=\s*[^=]*")
_ASSIGNMENT = re.compile(r"(\w+)((?:\.\w+)*)\s*=\s*(.*)", re.DOTALL)
_PLAIN = re.compile(r"\[[^\][]*\]|\{[^{}]*\}|(?:'[^']*')+|[-+]?[\d.]+(?:[eE][-+]?\d+)?")
_NAMES = re.compile(r"[\[{]?(?:'[^']*'|[\s,;])*[\]}]?")
_EMPTY = re.compile(r"\[\s*\]|\{\s*\}")
# Statements that change nothing in the case.
_NO_OP = re.compile(
    r"define_constants|\[[A-Z_\d\s,]*\]\s*=\s*idx_\w+|clc"
    r"|mpc\s*=\s*(?:struct(?:\(\s*\))?|toggle_dcline\(\s*mpc\s*,\s*'(?i:on)'\s*\))"
)


def case_tables(text: str) -> dict[str, np.ndarray]:
    """The matrices that make up the DC optimal power flow, by field. Refuses a case with more."""
    fields: dict[str, str] = {}
    others: list[str] = []
    code: list[str] = []
    for statement in _statements(text):
        assignment = _ASSIGNMENT.fullmatch(statement)
        variable, path, value = assignment.groups() if assignment else ("", "", "")
        plain, name = _PLAIN.fullmatch(value) and "mpc." not in value, path[1:]
        if variable != "mpc" or not name:
            # Another variable's value can reach the case only through code.
            if not (_NO_OP.fullmatch(statement) or (plain and variable != "mpc")):
                code.append(statement)
        elif name not in _COLUMNS_NEEDED:
            labels = "." not in name and _NAMES.fullmatch(value)
            if not (labels or _EMPTY.fullmatch(value) or (plain and name in _WITHOUT_EFFECT)):
                others.append(name.split(".")[0])
        elif value.count("[") > value.count("]"):
            raise InputError(f"mpc.{name} is not a table between [ and ];. Is the file cut short?")
        elif not plain:
            code.append(statement)
        elif name in fields:
            raise InputError(f"mpc.{name} is defined more than once. Keep one definition.")
        else:
            fields[name] = value
    missing = [name for name in _COLUMNS_NEEDED if name not in (*fields, *_OPTIONAL)]
    if missing and not any("mpc" in statement for statement in code):
        raise InputError(f"There is no mpc.{missing[0]}. Give a MATPOWER case of format version 2.")
    if others or code:
        raise InputError(" ".join(_refusals(others, code, fields)))
    return {name: _matrix(name, fields.get(name, "")) for name in _COLUMNS_NEEDED}


def _statements(text: str) -> list[str]:
    """The function body's statements, without comments, and with the case renamed `mpc`."""
    if "\0" in text:
        raise InputError("This is not UTF-8 text. Save the case as a plain .m file.")

    def tidy(match: re.Match[str]) -> str:  # Punctuation within a name must not pass for code.
        return " " if match[1] is None else "'" + re.sub(r"\W", "", match[1]) + "'"

    text = _COMMENT_OR_TEXT.sub(tidy, "".join(_outside_block_comments(text)))
    statements = [found for part in _STATEMENT.findall(text) if (found := part.strip())]
    if statements and (header := _HEADER.fullmatch(statements[0])):
        statements = statements[1:]
        if header[1] != "mpc":
            swap = {header[1]: "mpc", "mpc": header[1]}
            either = re.compile(rf"(?<!\.)\b(?:{header[1]}|mpc)\b")
            statements = [either.sub(lambda name: swap[name[0]], part) for part in statements]
    while statements and statements[-1] in ("end", "endfunction", "return"):
        statements.pop()
    return statements


def _outside_block_comments(text: str) -> Iterator[str]:
    depth = 0
    for part in re.split(r"(?m)^[ \t]*[%#]([{}])[ \t]*$", text):
        if part in ("{", "}"):
            depth = max(depth + (1 if part == "{" else -1), 0)
        elif not depth:
            yield part


def _refusals(others: list[str], code: list[str], fields: dict[str, str]) -> Iterator[str]:
    """Every cause at once, so that following the advice is enough."""
    if code:
        culprit = next((statement for statement in code if "mpc" in statement), code[0])
        shown = " ".join(culprit.split())
        shown = shown if len(shown) <= 100 else f"{shown[:60]} ... {shown[-30:]}"
        case = "toggle_dcline(loadcase(file), 'on')" if "dcline" in fields else "loadcase(file)"
        yield (
            f"The case holds MATLAB code, which could change it and which ccopt does not run: "
            f"`{shown}`. Put its results in the tables and delete it, or write the case out with "
            f"MATPOWER's savecase(name, {case})."
        )
        if "dclinecost" in fields:
            yield "Copy mpc.dclinecost to the new file, since savecase leaves it out."
    if others:
        kinds = {name: kind for kind, names in _EXTENSIONS.items() for name in names}
        groups: dict[str, list[str]] = {}
        for name in dict.fromkeys(others):
            groups.setdefault(kinds.get(name, "unknown fields"), []).append(f"mpc.{name}")
        listed = " and ".join(f"{kind} ({abridge(names, 20)})" for kind, names in groups.items())
        yield (
            f"The case has {listed}, which could change the optimum and which ccopt does not "
            "model. Delete them to dispatch without them. In Python, constraints and costs can "
            "then be added to Dispatch.problem."
        )


def _matrix(name: str, value: str) -> np.ndarray:
    if re.search(r"\d,\d", value) and re.search(r"\d[ \t]+\d+,\d+[ \t]+\d", value):
        raise InputError(
            f"mpc.{name} seems to have decimal commas, which MATLAB reads as two numbers. "
            "Write decimal points, or a space after each comma that separates values."
        )
    lines = re.split(r"[;\n]", value.strip("[]").replace(",", " "))
    rows = [row for line in lines if (row := line.split())]
    needed = _COLUMNS_NEEDED[name]
    widths = [len(row) for row in rows]
    usual = max(set(widths), key=widths.count, default=needed)
    matrix = np.full((len(rows), max([*widths, needed])), np.nan)
    for number, row in enumerate(rows, start=1):
        # Cost rows state their own length; in other tables a gap would shift the columns.
        if len(row) < needed or (len(row) != usual and not name.endswith("cost")):
            raise InputError(
                f"Row {number} of mpc.{name} has {len(row)} values, where "
                f"{max(usual, needed)} are expected. Complete or correct that row."
            )
        matrix[number - 1, : len(row)] = [_number(word) for word in row]
    wrong = ~np.isfinite(matrix) & (np.arange(matrix.shape[1]) < np.c_[widths])
    for index, column in np.argwhere(wrong):
        if np.isnan(matrix[index, column]) or column not in _MAY_BE_INFINITE.get(name, []):
            raise InputError(
                f"Row {index + 1} of mpc.{name} has {rows[index][column]!r} in column "
                f"{column + 1}. Write a plain number there."
            )
    return matrix


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan
