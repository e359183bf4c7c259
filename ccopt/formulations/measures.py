"""The epigraph of a worst-case `Expectation` or `CVaR`: its column is at least its value.

The rows are persistent. They are written in full for a small model, and otherwise added by
separation. The size tests here choose between the two, and affect only speed.
"""

from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, median
from ccopt.formulations.aggregated_cvar import AggregatedCVaR
from ccopt.formulations.aggregated_rows import cvar_terms
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.initial_cuts import InitialCuts
from ccopt.formulations.multipliers import dualised, with_free_moves
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.summed_maxima import SummedMaxima
from ccopt.formulations.support_cvar import SupportCVaR
from ccopt.formulations.tail_cuts import TailCuts, is_dense
from ccopt.program.affine import Affine
from ccopt.program.chance import Chance
from ccopt.program.host import Host
from ccopt.program.measures import RiskMeasure
from ccopt.program.program import Program
from ccopt.solvers.working_model import WorkingModel

_FEW_PIECES = 16  # With more, a maximum is aggregated from the start, without `InitialCuts`.
# Entries of a model written in full: the usual limit, and that where cuts would be slowest.
_WHOLE_ENTRIES, _MOST_ENTRIES = 20_000, 3e6
_SIMPLEX_ENTRIES, _SHORT_SUM_ROWS = 30_000, 1500  # Set on the models of benchmarks/support.py.
_FEW_TERMS = 20  # Beyond this, the usual limit grows with the square of a piece's terms.
_SAMPLES_PER_FREE_TERM = 80  # Cuts are slowest with fewer in the tail, per term of either sign.


def is_small(measure: RiskMeasure, host: Host) -> bool:
    """Whether an interior point is quicker on all its rows than on those that cuts would find."""
    loss, ball, rows = measure.loss, measure.loss.ball, measure.loss.rows
    terms, count = int(rows.term_counts.max()), loss.samples.count
    if ball.support and not (measure.is_lipschitz or ball.is_separable):
        return 9 * count * loss.size * loss.samples.dimension <= _WHOLE_ENTRIES
    # Cuts take more rounds the more terms a piece has, and most where those may be negative.
    entries = _entries(loss)
    free = min(int((host.bounds[0][np.unique(rows.term_matrix.indices)] < 0).sum()), terms)
    if is_dense(loss) and not measure.is_sum and count * loss.risk <= _SAMPLES_PER_FREE_TERM * free:
        return entries <= _MOST_ENTRIES
    if is_dense(loss) and ball.is_separable:  # The multipliers' columns fill the factorisation.
        return 4 * entries <= _WHOLE_ENTRIES
    return entries <= _WHOLE_ENTRIES * max(terms / _FEW_TERMS, 1) ** 2


def suits_simplex(program: Program) -> bool:
    """Whether one simplex run on every row of the measures is quickest."""
    host, measures = program.host, program.measures
    if program.chances or not host.is_linear or host.integer.any():
        return False
    for measure in measures:
        ball = measure.loss.ball
        is_linear = ball.is_separable or (ball.p == 1 and ball.norm != 2 and ball.support is None)
        if measure.is_sum or not (is_linear and is_dense(measure.loss)):
            return False
    return host.matrix.nnz + sum(_entries(m.loss) for m in measures) <= _SIMPLEX_ENTRIES


def suits_interior(program: Program) -> bool:
    """Whether some measure would take many rounds of cuts, and is best left to Clarabel."""

    def is_hard_to_cut(measure: RiskMeasure) -> bool:
        is_short = measure.loss.samples.count * measure.loss.size <= _SHORT_SUM_ROWS
        return is_dense(measure.loss) or (measure.is_sum and is_short and not program.chances)

    is_hard = any(is_hard_to_cut(m) and is_small(m, program.host) for m in program.measures)
    return is_hard and not suits_simplex(program)


def _entries(loss: Chance) -> int:
    return loss.samples.count * (3 * loss.size + len(loss.rows.term_row))


class MeasureRows:
    """One maximum is a CVaR constraint on its pieces less the column, taken as written."""

    def __init__(self, measure: RiskMeasure, model: WorkingModel, *, whole: bool) -> None:
        """If `whole`, every row is written at once."""
        loss = measure.loss if measure.is_sum else measure.as_limit()
        self.sample_rows = SampleRows(loss, model)
        with model.persistent():
            self._lazy = self._formulate(measure, whole)

    def separate(self, x: Floats) -> bool:
        with self.sample_rows.model.persistent():
            return self._lazy is not None and self._lazy.separate(x)

    def _formulate(self, measure: RiskMeasure, whole: bool) -> Formulation | None:
        sample_rows, loss = self.sample_rows, self.sample_rows.chance
        row_norms = np.full(loss.size, median(loss.magnitudes) / loss.unit)
        if not measure.is_lipschitz and loss.ball.is_separable:
            sample_rows = dualised(sample_rows)
        elif not measure.is_lipschitz and loss.ball.support is None:
            sample_rows = with_free_moves(sample_rows, row_norms, measure.maxima == 0)
        loss, ball = sample_rows.chance, sample_rows.chance.ball
        part: SummedMaxima | AggregatedCVaR
        if measure.is_sum:
            part = SummedMaxima(measure, sample_rows)
        else:
            kind = AggregatedCVaR if ball.support is None or ball.radius == 0 else SupportCVaR
            is_row = loss.size == 1 and kind is AggregatedCVaR
            if is_row and (loss.risk == 1 or loss.rows.are_constant):
                sample_rows.model.require(_shifted_mean(sample_rows))
                return None
            terms = replace(
                cvar_terms(loss, loss.risk), row_norms=row_norms, is_mean=loss.risk == 1
            )
            if not whole and is_dense(loss) and loss.size <= _FEW_PIECES:
                return InitialCuts(sample_rows, terms, kind)
            if not whole and is_row:
                return TailCuts(sample_rows, loss.risk, np.arange(1))
            part = kind(sample_rows, terms)
        if whole:
            part.complete()
            return None
        part.begin()
        return part


def _shifted_mean(sample_rows: SampleRows) -> Affine:
    """The one row at the mean of its tail, which does not depend on the decision."""
    loss, row = sample_rows.chance, np.arange(1)
    samples, masses = np.arange(loss.samples.count), loss.samples.masses
    if loss.risk < 1:
        (tail,) = loss.ball.row_tails(loss.rows.fixed, loss.risk)
        samples, masses = tail.samples, tail.masses / loss.risk
    slack = sample_rows.slacks(row, (masses @ loss.samples.values[samples])[None])
    if shift := loss.ball.tail_shift(loss.risk):
        slack -= sample_rows.norms(row).affine(shift / loss.unit)
    return slack
