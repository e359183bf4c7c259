"""A program whose `joint=False` constraints are split, as far as they have proved to matter."""

from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.formulations.bands import Bands, are_bands
from ccopt.formulations.threshold_rows import ThresholdRows, threshold_rows
from ccopt.methods.method import Method
from ccopt.program import parts
from ccopt.program.chance import Chance
from ccopt.program.host import with_rows
from ccopt.program.program import Decision, Program

_MANY_BANDS = 12  # Up to this many, a local search over them all is affordable.


def split(program: Program, method: Method) -> Program:
    """An equivalent program whose constraints are joint. Its host may have more rows at the end."""
    if not any(chance.parts for chance in program.chances):
        return program
    whole = Split(program, method)
    whole.include_all()
    return whole.program()


class Parts:
    """One constraint's parts. Each is closed, `included`, one of the `bands`, or `left_out`.

    Attributes:
        rows: For the host: the closed forms, and whatever now stands for the bands.
    """

    def __init__(self, chance: Chance, method: Method, width: int, closed: bool) -> None:
        assert chance.parts is not None
        self.chance, self.takes_bands = chance, False
        self._forms = (
            threshold_rows(chance, method.cvar_risk) if closed else ThresholdRows.none(width)
        )
        self._closed = np.unique(chance.parts.of_row[self._forms.rows])
        self.left_out = np.setdiff1d(np.arange(len(chance.spans)), self._closed)
        self.included: dict[int, Chance] = {}
        self.bands: Bands | None = None
        self.rows = self._forms
        self.padding: Floats | float = 0.0
        # Whether the method shares a part's risk out among its rows.
        self._divides = method.cvar_risk is not None and method.cvar_risk(chance) != chance.risk

    def include(self, which: Ints) -> None:
        self.left_out = np.setdiff1d(self.left_out, which)
        bands = are_bands(self.chance, which) if self.takes_bands and len(which) else which[:0]
        if len(bands) > (0 if self.bands else _MANY_BANDS):
            known = self.bands.parts if self.bands else which[:0]
            self.bands, which = (
                Bands(self.chance, np.union1d(known, bands)),
                np.setdiff1d(which, bands),
            )
        self.included |= {k: self.chance.part(k) for k in which.tolist()}

    def stand_in(self, rows: ThresholdRows) -> None:
        self.rows = self._forms + rows

    def give_up_bands(self) -> None:
        """Make each a constraint of its own."""
        bands, self.bands, self.takes_bands, self.rows = self.bands, None, False, self._forms
        if bands is not None:
            self.include(bands.parts)

    def broken(self, decision: Decision, cautious: bool) -> Ints:
        """The parts left out that fail; or if `cautious`, that may fail a CVaR approximation."""
        if not len(self.left_out):
            return self.left_out
        chance, (A, b) = self.chance, decision.safe_set(self.chance)
        if not cautious:
            return parts.broken(chance, A, b, self.left_out)
        ball, norms, failing = chance.ball, chance.ball.norms(A), []
        for span in (chance.spans[k] for k in self.left_out):
            sizes = np.ones(span.stop - span.start)
            if not chance.rows.term_counts[span].any():
                sizes = np.where(norms[span] > 0, norms[span], 1.0)
            risk = chance.risk / len(sizes) if self._divides else chance.risk
            slacks = (b[span, None] - A[span] @ chance.samples.values.T) / sizes[:, None]
            tail = ball.tail(slacks.min(axis=0), risk)
            premium = ball.tail_shift(risk) * (norms[span] / sizes).max()
            failing.append(tail.masses @ tail.distances < risk * premium)
        return self.left_out[failing]

    def rows_suffice(self, decision: Decision) -> bool:
        """A row of the host is held to fewer digits than a certificate needs."""
        which = self._closed if self.bands is None else np.union1d(self._closed, self.bands.parts)
        return not (
            len(which) and len(parts.broken(self.chance, *decision.safe_set(self.chance), which))
        )

    def pad(self, decision: Decision, share: float) -> None:
        chance = replace(self.chance, rows=self.chance.rows.in_units(decision.sizes))
        idle = chance.idle(self.chance.rows.at(decision.x)[0])
        self.padding = (share * chance.magnitudes * ~idle)[self.rows.rows]


class Split:
    """The `Parts` of every such constraint. With `closed`, those that can be are host rows."""

    def __init__(self, program: Program, method: Method, *, closed: bool = True) -> None:
        self._program = program
        self._parts = {  # At risk 0, rows hold together iff each holds.
            j: Parts(chance, method, program.host.size, closed)
            for j, chance in enumerate(program.chances)
            if chance.parts is not None and chance.risk > 0
        }
        self.each = list(self._parts.values())

    @property
    def left_out(self) -> int:
        return sum(len(own.left_out) for own in self.each)

    def include_all(self) -> None:
        for own in self.each:
            own.include(own.left_out)

    def include(self, decision: Decision, *, cautious: bool) -> bool:
        """Include the parts that this decision breaks. Returns whether there were any."""
        before = self.left_out
        for own in self.each:
            own.include(own.broken(decision, cautious))
        return self.left_out < before

    def program(self) -> Program:
        host = self._program.host
        chances: list[Chance] = []
        for j, chance in enumerate(self._program.chances):
            own = self._parts.get(j)
            chances += [replace(chance, parts=None)] if own is None else own.included.values()
        for own in self.each:
            host = with_rows(host, own.rows.matrix, own.rows.lower + own.padding)
        return replace(self._program, host=host, chances=tuple(chances))

    def restored(self, decision: Decision) -> Decision:
        """With the duals of the constraints as they were."""
        if (duals := decision.duals) is None:
            return decision
        counts = [len(self._program.host.row_lower), *(len(own.rows.rows) for own in self.each)]
        rows, *closed = np.split(duals.rows, np.cumsum(counts)[:-1])
        prices, solved, merged = iter(closed), iter(duals.chances), []
        for j, chance in enumerate(self._program.chances):
            if (own := self._parts.get(j)) is None:
                merged.append(next(solved))
                continue
            merged.append(np.zeros(chance.size))
            np.subtract.at(merged[-1], own.rows.rows, next(prices))
            for k in own.included:
                merged[-1][chance.spans[k]] = next(solved)
        return replace(decision, duals=replace(duals, rows=rows, chances=tuple(merged)))
