"""HiGHS, kept warm: it is told only what changed in the working model since the last solve."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any

import highspy
import numpy as np

from ccopt.data.arrays import Floats, Mask
from ccopt.data.errors import SolverError
from ccopt.program.program import Duals
from ccopt.solvers.interface import Ending, Request, Solution
from ccopt.solvers.working_model import RowBlock, WorkingModel, stack

_Status = highspy.HighsModelStatus
_ENDINGS = {
    _Status.kOptimal: Ending.OPTIMAL,
    _Status.kInfeasible: Ending.INFEASIBLE,
    _Status.kObjectiveBound: Ending.INFEASIBLE,
    _Status.kUnbounded: Ending.UNBOUNDED,
    _Status.kUnboundedOrInfeasible: Ending.UNBOUNDED,
}
_BASIC, _NONBASIC = highspy.HighsBasisStatus.kBasic, highspy.HighsBasisStatus.kLower
_LIMITS = (_Status.kTimeLimit, _Status.kInterrupt, _Status.kSolutionLimit)
_OPTIONS = {
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-8,
    "mip_abs_gap": 1e-10,
    "small_matrix_value": 1e-11,
    "ipm_iteration_limit": 1000,
}
_HEURISTICS = [
    f"mip_heuristic_run_{name}"
    for name in ("feasibility_jump", "rins", "rens", "root_reduced_cost")
]
# Devex, after the first run: steepest-edge weights would be recomputed for every added row.
_WARM = {"simplex_dual_edge_weight_strategy": 1}
# A steep row divides a cost by its slope, and so could hide it within the usual tolerance.
_STEEP, _FINE = 1e4, {"dual_feasibility_tolerance": 1e-10}
_COARSE = {"primal_feasibility_tolerance": 1e-7, "dual_feasibility_tolerance": 1e-8}
# For a run that ends with no verdict. A stale basis is the usual cause, and a cold start the cure.
_FALLBACKS: list[dict[str, Any]] = [
    {},
    _COARSE | {"simplex_strategy": 4},
    _COARSE | {"solver": "ipm"},
]
# Where terms cancel, a run may cycle for ever. Others take a few pivots for each row and column.
_PIVOTS_EACH = 50
_LARGE_ROWS = 3000  # Smaller models solve too quickly for presolve, or polling the clock, to pay.


def is_highs_option(name: str) -> bool:
    return bool(quiet_highs().getOptionType(name)[0] == highspy.HighsStatus.kOk)


@contextmanager
def own_threads() -> Iterator[None]:
    """Start without a pool of threads, and leave none.

    The first solve in a thread fixes the pool's size, and HiGHS then fails if asked for another.
    """
    highspy.Highs.resetGlobalScheduler(True)
    try:
        yield
    finally:
        highspy.Highs.resetGlobalScheduler(True)


def quiet_highs() -> Any:
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    return highs


def _cost_upper_bound(model: WorkingModel) -> float:
    """Well above the cost of any point within the bounds. A dual bound past it shows infeasibility.

    Without it, the dual simplex may climb for minutes in search of a ray.
    """
    costs = model.cost[priced := np.flatnonzero(model.cost)]
    ends = np.where(costs > 0, model.upper[priced], model.lower[priced])
    return float(abs(model.host.offset) + 1 + 2 * np.abs(costs * ends).sum())


class WarmHighs:
    """A `Backend` that keeps one HiGHS model, and so its simplex basis, between solves."""

    is_warm, is_conic = True, False

    def __init__(self, options: dict[str, Any]) -> None:
        self._highs: Any = None  # Made on first use, since a fall-back is seldom needed.
        self._options = options
        self._warm_options = {name: options.get(name, value) for name, value in _WARM.items()}
        self._blocks: list[RowBlock] = []
        self._cost = self._lower = self._upper = np.zeros(0)
        self._integer = np.zeros(0, dtype=bool)

    def solve(self, model: WorkingModel, request: Request) -> Solution:
        if self._highs is None:
            self._highs = quiet_highs()
            self._set(_OPTIONS | self._options)
        sent = [*model.blocks[:1], *self._blocks[1:]]
        was_empty = not self._highs.getNumRow()
        basis = self._highs.getBasis() if model.hints else None
        if not (self._send_columns(model) and self._send_rows(model.blocks)):
            return Solution(Ending.STOPPED, message="HiGHS refused a coefficient as too large")
        if basis is not None and basis.valid:
            self._guess_basis(model, sent, basis)
        elif was_empty and self._highs.getNumRow() > _LARGE_ROWS:
            self._highs.clearSolver()  # Presolve, which a basis turns off, is then worth more.
        model.hints = []
        highs, integer = self._highs, bool(self._integer.any())
        seconds = min(request.seconds, float(self._options.get("time_limit", np.inf)))
        # The limit counts from the first run for a linear model, and from this one otherwise.
        highs.setOptionValue("time_limit", seconds + (0 if integer else highs.getRunTime()))
        upper_bound = (
            np.inf if integer or self._options else _cost_upper_bound(model)
        )  # They may scale costs.
        highs.setOptionValue(
            "objective_bound", upper_bound if request.cutoff is None else request.cutoff
        )
        large = integer or highs.getNumRow() > _LARGE_ROWS
        highs.setOptionValue(
            "presolve", self._options.get("presolve", "choose" if large else "off")
        )
        pivots = highspy.kHighsIInf if integer else _PIVOTS_EACH * (highs.getNumRow() + model.size)
        self._set({(name := "simplex_iteration_limit"): self._options.get(name, max(pivots, 2000))})
        if integer:
            self._prepare_mip(request)
        status = self._run(request, integer)
        for fallback in _FALLBACKS:
            if status in _ENDINGS or status in _LIMITS:
                break
            usual = {name: highs.getOptionValue(name)[1] for name in fallback}
            highs.clearSolver()
            self._set(fallback)
            status = self._run(request, integer)
            self._set(usual)
        self._set(self._warm_options)
        self._warm_options = {}
        return self._solution(status, integer)

    def _set(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            if self._highs.setOptionValue(name, value) == highspy.HighsStatus.kError:
                raise SolverError(f"HiGHS refused solver_options[{name!r}] = {value!r}.")

    def _guess_basis(self, model: WorkingModel, sent: list[RowBlock], basis: Any) -> None:
        """Persistent rows and columns keep their status in `basis`. The others follow the hints."""
        columns = np.full(model.size, _NONBASIC, dtype=object)
        known = basis.col_status
        columns[: len(known)] = known
        columns[model.temporary] = _NONBASIC
        statuses = iter(basis.row_status)
        rows = {block: list(islice(statuses, len(block))) for block in sent}
        for basic, tight in model.hints:
            columns[basic] = _BASIC
            for block, mask in tight.items():
                rows[block] = [_NONBASIC if binds else _BASIC for binds in mask]
        basis.row_status = [
            status for block in self._blocks for status in rows.get(block, [_BASIC] * len(block))
        ]
        basis.col_status, basis.alien = list(columns), True  # HiGHS repairs an alien basis.
        self._highs.setBasis(basis)

    def _prepare_mip(self, request: Request) -> None:
        highs = self._highs
        limits = {"mip_rel_gap": request.gap, "mip_max_nodes": request.nodes or highspy.kHighsIInf}
        limits["mip_feasibility_tolerance"] = 1e-10 if request.strict else 1e-7
        # With a decision to beat, the time is better spent on the bound.
        limits |= dict.fromkeys(_HEURISTICS, request.cutoff is None)
        self._set({name: self._options.get(name, value) for name, value in limits.items()})
        highs.clearSolver()
        if request.start is not None:
            known = np.flatnonzero(~np.isnan(request.start))
            highs.setSolution(len(known), known.astype(np.int32), request.start[known])

    def _run(self, request: Request, integer: bool) -> Any:
        highs = self._highs

        def poll(event: Any) -> None:
            event.interrupt(request.stop())

        hook = highs.cbMipInterrupt if integer else highs.cbSimplexInterrupt
        polled = integer or highs.getNumRow() > _LARGE_ROWS
        if polled:
            hook.subscribe(poll)
        # A pool of threads takes longer to start than a small model to solve, and only branch
        # and bound uses it, unless the user's options ask for more.
        is_serial = not (integer or self._options)
        highs.setOptionValue("threads", self._options.get("threads", int(is_serial)))
        with own_threads() if is_serial else nullcontext():
            highs.run()
        if polled:
            hook.unsubscribe(poll)
        return highs.getModelStatus()

    def _solution(self, status: Any, integer: bool) -> Solution:
        highs, ending = self._highs, _ENDINGS.get(status, Ending.STOPPED)
        message = f"HiGHS: {highs.modelStatusToString(status)}"
        if ending in (Ending.INFEASIBLE, Ending.UNBOUNDED) or not (
            integer or ending is Ending.OPTIMAL
        ):
            return Solution(ending, message=message)
        found = highs.getSolution()
        x: Floats = np.array(found.col_value)
        if not integer:
            duals = Duals(np.array(found.row_dual), np.array(found.col_dual), np.zeros(0))
            return Solution(ending, x, highs.getObjectiveValue(), duals, message, self._basic())
        info = highs.getInfo()
        feasible = info.primal_solution_status == highspy.kSolutionStatusFeasible
        trusted = ending is Ending.OPTIMAL or status in _LIMITS
        bound = info.mip_dual_bound if trusted else None
        return Solution(ending, x if feasible else None, bound, message=message)

    def _basic(self) -> Mask | None:
        highs, size = self._highs, len(self._cost)
        if not (highs.getNumNz() and highs.getInfo().basis_validity):
            return None
        _, numbers = highs.getBasicVariables()
        basic = np.zeros(size + len(numbers), dtype=bool)
        basic[np.where(numbers < 0, size - 1 - numbers, numbers)] = True
        return basic

    def _send_columns(self, model: WorkingModel) -> bool:
        highs, known = self._highs, len(self._cost)
        answers = []
        if known < model.size:
            answers.append(
                highs.addVars(model.size - known, model.lower[known:], model.upper[known:])
            )
        highs.changeObjectiveOffset(model.host.offset)
        moved = (model.lower[:known] != self._lower) | (model.upper[:known] != self._upper)
        if len(changed := np.flatnonzero(moved)):
            bounds = model.lower[changed], model.upper[changed]
            answers.append(highs.changeColsBounds(len(changed), changed, *bounds))
        if len(changed := _differences(model.cost, self._cost)):
            answers.append(highs.changeColsCost(len(changed), changed, model.cost[changed]))
        if len(changed := _differences(model.integer, self._integer)):
            kinds = model.integer[changed].astype(np.uint8)
            answers.append(highs.changeColsIntegrality(len(changed), changed, kinds))
        self._cost, self._integer = model.cost.copy(), model.integer.copy()
        self._lower, self._upper = model.lower.copy(), model.upper.copy()
        return highspy.HighsStatus.kError not in answers

    def _send_rows(self, blocks: list[RowBlock]) -> bool:
        highs, current = self._highs, set(blocks)
        if self._blocks and (host := blocks[0]) is not self._blocks[0]:  # It has other limits.
            sent, self._blocks[0] = self._blocks[0], host
            for row in np.flatnonzero((host.lower != sent.lower) | (host.upper != sent.upper)):
                highs.changeRowBounds(row, host.lower[row], host.upper[row])
        gone = [block not in current for block in self._blocks]
        if any(gone):
            rows = np.flatnonzero(np.repeat(gone, [len(block) for block in self._blocks]))
            highs.deleteRows(len(rows), rows)
            self._blocks = [block for block in self._blocks if block in current]
        if fresh := blocks[len(self._blocks) :]:
            new = stack(fresh)
            if np.abs(new.values).max(initial=0) > _STEEP:
                self._set({name: self._options.get(name, value) for name, value in _FINE.items()})
            entries = len(new.values), new.starts[:-1], new.columns, new.values
            if (
                highs.addRows(len(new), new.lower, new.upper, *entries)
                == highspy.HighsStatus.kError
            ):
                return False
            self._blocks += fresh
        return True


def _differences(now: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Where `now` differs from `before`, which is zero past its end."""
    known = len(before)
    return np.flatnonzero(np.concatenate([now[:known] != before, now[known:] != 0]))
