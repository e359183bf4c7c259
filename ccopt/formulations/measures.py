"""Holds the column of an `Expectation` or a `CVaR` above its value, throughout a model's life."""

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.formulation import Formulation
from ccopt.formulations.leading_cuts import LeadingCuts
from ccopt.formulations.moved_cvar import MovedCVaR
from ccopt.formulations.multipliers import dualised
from ccopt.formulations.pooled_cvar import CVaRTerms, PooledCVaR
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.summed_maxima import SummedMaxima
from ccopt.formulations.tail_cuts import TailCuts, is_dense
from ccopt.program.affine import Affine
from ccopt.program.measures import RiskMeasure
from ccopt.solvers.working_model import WorkingModel

_FEW_PIECES = 16


class MeasureRows:
    """One maximum is a CVaR constraint on its pieces less the column, taken as written."""

    def __init__(self, measure: RiskMeasure, model: WorkingModel, *, whole: bool) -> None:
        """If `whole`, every row is written at once."""
        loss = measure.loss if measure.is_sum else measure.as_limit()
        self.sample_rows = SampleRows(loss, model)
        with model.lasting():
            self._lazy = self._formulate(measure, whole)

    def separate(self, x: Floats) -> bool:
        with self.sample_rows.model.lasting():
            return self._lazy is not None and self._lazy.separate(x)

    def _formulate(self, measure: RiskMeasure, whole: bool) -> Formulation | None:
        sample_rows = self.sample_rows
        if is_dual := measure.loss.ball.is_separable and not measure.is_lipschitz:
            sample_rows = dualised(sample_rows)
        loss, ball = sample_rows.chance, sample_rows.chance.ball
        is_row = loss.size == 1 and ball.support is None
        if is_row and (loss.risk == 1 or loss.rows.are_constant):
            sample_rows.model.require(_shifted_mean(sample_rows))
            return None
        if is_row and not (whole or is_dense(loss)):
            return TailCuts(sample_rows, loss.risk, np.arange(1))
        part: SummedMaxima | PooledCVaR
        if measure.is_sum:
            part = SummedMaxima(measure, sample_rows)
        else:
            row_norms = np.full(loss.size, np.median(loss.magnitudes) / loss.unit)
            terms = CVaRTerms(
                row_norms,
                loss.samples.masses / loss.risk,
                ball.tail_shift(loss.risk),
                is_mean=loss.risk == 1,
            )
            kind = PooledCVaR if is_row or is_dual or measure.is_lipschitz else MovedCVaR
            if not whole and is_dense(loss) and loss.size <= _FEW_PIECES:
                return LeadingCuts(sample_rows, terms, kind)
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
