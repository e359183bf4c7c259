"""PyPSA's model in CVXPY, with the reserves and the response that its errors call for.

In each snapshot and sub-network, the generators without errors follow the total error by their
participation factors. Storage and links keep their schedules.
"""

from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ccopt import ModelError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain

from .grid import Floats
from .limits import Limits
from .network import response_rows
from .pypsa_caps import given_caps, is_auto, margin_of, may_withhold
from .pypsa_errors import current, label, uncertain_parts
from .pypsa_grid import Branches
from .pypsa_matrices import Matrices
from .pypsa_plan import planned_caps
from .pypsa_providers import Providers

_NO_SHARE = 1e-9


class NetworkModel:
    """The CVXPY `problem`, over PyPSA's own variables `x`, and `up`, `down` and `participation`.

    Attributes:
        parts: The uncertain generators and loads, by snapshot: see `uncertain_parts`.
        providers: The generators that may hold reserve, in the variables' order.
        chance_constraints: One for each snapshot with errors, which is named after it.
    """

    def __init__(
        self,
        network: Any,
        host: Matrices,
        tables: list[pd.DataFrame],
        *,
        risk: Any,
        balls: list[Wasserstein],
        reserve_cost: Any,
        caps: Any,
        joint: bool,
        bounded: bool,
        holdout: bool,
        seconds: float | None,
        is_cautious: bool,
    ) -> None:
        self.host, self._names = host, network.c.generators.static.index
        self.chance_constraints: list[ChanceConstraint] = []
        self.parts = pd.DataFrame()
        self._gate_rows: list[NDArray[np.intp]] = []
        if any(table.size for table in tables):
            self.parts, tables = uncertain_parts(network, host, tables, bounded)
        if self.parts.empty:
            self.x = host.variable(host.lower, host.upper)
            self._rows = host.constraints(self.x)
            self.problem = cp.Problem(cp.Minimize(host.cost(self.x)), self._rows)
            return

        self._branches = Branches(network, host)
        place, buses = pd.factorize(self.parts["bus"])
        self.parts["area"] = self._branches.areas(pd.Series(buses))[self.parts["t"], place]
        self.providers = Providers(network, host, self._branches, self.parts, reserve_cost)
        # A holdout test proves nothing if the caps or the costs have seen its half of the samples.
        seen = [
            table.iloc[: max(len(table) // 2, 1)] if holdout and ball.is_auto else table
            for table, ball in zip(tables, balls, strict=True)
        ]
        parts, share = self.parts, float(current(risk))
        margins = [margin_of(ball, share) for ball in balls]
        parts["withhold"] = parts["curtailable"]
        if bounded:
            parts["withhold"] = may_withhold(parts, seen, share, margins)
        if not is_auto(caps):
            parts["cap"] = given_caps(caps, parts)
        elif parts["curtailable"].any():
            parts["cap"] = planned_caps(
                host,
                self._branches,
                parts,
                self.providers,
                seen,
                share,
                margins,
                seconds,
                is_cautious,
            )
        else:
            parts["cap"] = np.inf
        self._bounded, self._plans_caps = bounded, is_auto(caps)
        self._schedule()
        self._balances: list[Any] = []
        # The mean and the variance of each part's deviation, and of what each provider answers.
        self._own, self._answered = np.zeros((2, len(self.parts))), np.zeros((2, self.up.size))
        self._reach = np.zeros((2, self.up.size))  # The most that it can be asked, up and down.
        for t, parts in self.parts.groupby("t"):
            limits = self._follow(t, parts, tables[t], len(seen[t]))
            options = {"risk": risk, "ball": balls[t], "joint": joint, "labels": limits.labels}
            name = label(host.snapshots[t])
            self.chance_constraints.append(ChanceConstraint(limits.rows, name=name, **options))
        self.reserve_cost = self.providers.table["price"].to_numpy() @ (self.up + self.down)
        self.problem = cp.Problem(
            cp.Minimize(self._expected_cost() + self.reserve_cost),
            [*self._rows, *self._balances, *self.chance_constraints],
        )

    @property
    def has_caps(self) -> bool:
        """Whether any generator could be capped, so that the problem takes a choice as given."""
        return not self.parts.empty and bool(self.parts["curtailable"].any())

    def multipliers(self) -> Floats | None:
        """By row of PyPSA's model. A branch's limit adds that of its row under the errors."""
        multipliers = self.host.multipliers(self._rows)
        for chance, rows in zip(self.chance_constraints, self._gate_rows, strict=True):
            if multipliers is not None and len(rows) and chance.dual_value is not None:
                multipliers[rows] += np.hstack(chance.dual_value)[-len(rows) :]
        return multipliers

    def generator_tables(self) -> dict[str, pd.DataFrame]:
        """What real time needs besides the dispatch, as snapshots by generators."""
        blanks = {"reserve_up": 0.0, "reserve_down": 0.0, "participation": 0.0, "p_cap": np.inf}
        shape = len(self.host.snapshots), len(self._names)
        arrays = {name: np.full(shape, blank) for name, blank in blanks.items()}
        if not self.parts.empty:
            share = np.asarray(self.participation.value)
            share = np.where(share > _NO_SHARE, share, 0.0)
            providers = self.providers.table
            places = providers["t"], self._names.get_indexer(providers["name"])
            arrays["participation"][places] = share
            for name, held, reach in zip(blanks, (self.up, self.down), self._reach, strict=False):
                # A reserve that is free can be of any size. What no error calls on is released.
                needed = share * np.where(share > 0, reach, 0)
                needed[providers["price"] > 0] = np.inf
                arrays[name][places] = np.clip(np.asarray(held.value), 0, needed)
            capped = self.parts[np.isfinite(self.parts["cap"])]
            arrays["p_cap"][capped["t"], self._names.get_indexer(capped["name"])] = capped["cap"]
        return {
            name: pd.DataFrame(a, self.host.snapshots, self._names) for name, a in arrays.items()
        }

    def _schedule(self) -> None:
        """PyPSA's rows, with room for the reserves and with the caps."""
        host, providers = self.host, self.providers
        farms = self.parts[self.parts["column"] >= 0]
        lower, upper = host.lower.copy(), host.upper.copy()
        capped = farms[farms["cap"] < farms["forecast"]]
        upper[capped["column"]] = np.minimum(upper[capped["column"]], capped["cap"])
        full = farms[farms["curtailable"] & ~farms["withhold"]]
        lower[full["column"]] = np.minimum(full["forecast"], upper[full["column"]])
        self.x = host.variable(lower, upper)
        self.up = cp.Variable(len(providers), name="reserve_up", nonneg=True)
        self.down = cp.Variable(len(providers), name="reserve_down", nonneg=True)
        self.participation = cp.Variable(len(providers), name="participation", bounds=[0, 1])
        room = (providers.room_up, self.up), (providers.room_down, self.down)
        self._rows = host.constraints(self.x, *room)

    def _follow(self, t: int, parts: pd.DataFrame, table: pd.DataFrame, priced: int) -> Limits:
        """One snapshot's answer to its errors, and the limits that the answer must keep.

        The first `priced` samples give the expected cost.
        """
        grid, providers = self._branches.grid(t), self.providers.table
        providers = providers[providers["t"] == t]
        own = slice(providers.index[0], providers.index[-1] + 1)
        share, sign = self.participation[own], parts["sign"].to_numpy(float)
        # Under a cap the error is clipped, and one below the forecast takes off the rest.
        ceiling = (parts["cap"] - parts["forecast"]).to_numpy()
        offset = (-ceiling).clip(0)
        ends = np.minimum(parts[["lower", "upper"]].to_numpy().T, ceiling)
        name = f"errors at {label(self.host.snapshots[t])}"
        tuned = self._plans_caps and priced == len(table) and bool(parts["curtailable"].any())
        error: Any = Uncertain(table, cap=ceiling, bounds=tuple(ends), tuned=tuned, name=name)
        deviation = error + offset if offset.any() else error

        islands = grid.islands_of(parts["bus"], "Component")
        answering = grid.islands_of(providers["bus"], "Generator")
        present = np.unique(islands)
        totals = (present[:, None] == islands) * sign
        signal = totals @ deviation

        def times_signal(factors: Any, island: NDArray[np.intp]) -> Any:
            if len(present) == 1:
                return factors * signal[0]
            return cp.multiply(factors, signal[np.searchsorted(present, island)])

        limits = Limits()
        names = pd.Index(providers["name"])
        limits.hold_reserves(-times_signal(share, answering), self.up[own], self.down[own], names)
        if len(held := np.flatnonzero(parts["withhold"] & self._bounded)):
            farms = parts.iloc[held]
            output = self.host.pick(farms["column"].to_numpy()) @ self.x
            # A bound that has moved out, as for an idle farm that draws power, moves this too.
            floor = np.nan_to_num(farms["forecast"] + farms["lower"], neginf=0)
            delivered = output + np.eye(len(parts))[held] @ deviation
            limits.hold("output", floor, delivered, pd.Index(farms["name"]))

        gates, rows = self._branches.gates(t, parts["bus"], providers["bus"])
        self._gate_rows.append(rows)
        if len(gates):
            angle = cp.Variable(len(grid.load), name=f"response_angle_{t}")
            sources = np.isin(np.arange(len(grid.load)), grid.references[present])
            self._balances += response_rows(grid, angle, sources, providers["bus"], share)
            from_parts = grid.ptdf(parts["bus"]) * sign
            starts = grid.islands_of(grid.lines["from_bus"], "Line")

            def flow(weights: sparse.csr_array) -> Any:
                lines = weights[:, self._branches.columns(t)]
                response = times_signal((lines @ grid.angle_to_flow) @ angle, starts[lines.indices])
                return weights @ self.x + (lines @ from_parts) @ deviation + response

            limits.hold_lines(gates, flow, "flow")
        else:
            self._balances.append((present[:, None] == answering).astype(float) @ share == 1)

        deviations = np.minimum(table.to_numpy(), ceiling)[:priced] + offset
        place = np.searchsorted(present, answering)
        signals = deviations @ totals.T
        self._own[:, parts.index] = deviations.mean(axis=0), deviations.var(axis=0)
        self._answered[:, own] = signals.mean(axis=0)[place], signals.var(axis=0)[place]
        swings = np.sort(np.where(sign != 0, ends + offset, 0) * sign, axis=0) * [[-1], [1]]
        reach = [np.bincount(np.searchsorted(present, islands), side) for side in swings]
        self._reach[:, own] = np.clip(reach, 0, None)[:, place]
        return limits

    def _expected_cost(self) -> Any:
        """PyPSA's objective, as a mean over the samples, from the outputs' mean and variance."""
        host, is_farm = self.host, self.parts["column"].to_numpy() >= 0
        farms = self.parts["column"].to_numpy()[is_farm]
        to_output = self.providers.to_output
        moving = np.r_[farms, to_output.nonzero()[0]]
        if host.Q[moving][:, moving].nnz > np.count_nonzero(host.Q.diagonal()[moving]):
            raise ModelError(
                "The objective multiplies the outputs of different generators or snapshots, whose "
                "mean under the errors is not known. Give each generator a cost of its own."
            )
        mean, variance = self._answered
        shift = host.pick(farms).T @ self._own[0, is_farm]
        moves = to_output @ sparse.diags_array(mean)
        cost = host.cost(self.x + shift - moves @ self.participation)
        halves = host.Q.diagonal() / 2
        weights = to_output.power(2).T @ halves * variance
        if len(curved := np.flatnonzero(weights)):
            cost += weights[curved] @ cp.square(self.participation[curved])
        return cost + halves[farms] @ self._own[1, is_farm]
