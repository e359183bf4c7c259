"""PyPSA's `network.optimize()`, with reserves and line limits that hold under forecast errors."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import pandas as pd

from ccopt import InputError, ModelError, Result, Status, Wasserstein
from ccopt.cvxpy import solve

from .deadline import Deadline
from .grid import abridge
from .pypsa_caps import checked_caps, is_auto
from .pypsa_errors import checked_balls, checked_errors, is_certain
from .pypsa_matrices import Matrices
from .pypsa_model import NetworkModel
from .pypsa_outline import Outline
from .pypsa_reserves import after_earlier_reserves, write
from .pypsa_result import NetworkResult

try:
    import pypsa
    from pypsa.common import as_index
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        f'ccopt.models.pypsa needs {missing.name}: pip install "ccopt[pypsa]".', name=missing.name
    ) from missing

Errors: TypeAlias = pd.DataFrame | Mapping[Any, pd.DataFrame | None] | None

# Each call builds a new model, so there is none to `start` from.
_SOLVE_OPTIONS = [name for name in list(inspect.signature(solve).parameters)[1:] if name != "start"]
_OWN_OPTIONS = {"joint": True, "bounded": True, "assign_all_duals": False, "model_kwargs": None}
_PLANNING = 0.25  # Of the time limit, for choosing the caps.
_STRICT_CHECKS = ["unknown_buses", "maintenance", "phase_shift_bounds"]  # As in PyPSA.


def optimize(
    network: Any,
    errors: Errors,
    *,
    risk: float = 0.05,
    ball: Wasserstein | Mapping[Any, Wasserstein] | None = None,
    reserve_cost: float | pd.Series | pd.DataFrame | None = None,
    caps: Any = "auto",
    extra_functionality: Callable[[Any, pd.Index], None] | None = None,
    **options: Any,
) -> NetworkResult:
    """Optimise a network so that, in each snapshot, its reserves and its lines' and transformers'
    limits hold together with probability `1 - risk`.

    It writes what `network.optimize()` does, and `reserve_up`, `reserve_down`, `participation`,
    `p_cap` and `p_scheduled` in `generators_t`.
    Without a decision, or on an error, the network stays as it was.

    In real time an uncertain generator delivers `p + min(forecast + error, p_cap) - min(forecast,
    p_cap)`, which is `p + error` without a cap, and an uncertain load takes `p_set + error`. The
    other generators take up their sub-network's imbalance by their `participation`. Storage and
    links keep their schedules.

    Args:
        errors: Samples of actual minus forecast MW, with a column per uncertain generator or load;
            or a dict of them by snapshot. None, or zeros, give PyPSA's own optimum.
        ball: For each snapshot's errors, or a dict by snapshot. By default it is calibrated.
        reserve_cost: Per MW and hour, in either direction: a number, a Series by generator, or a
            DataFrame by snapshot and generator. A generator that is left out holds no reserve.
            By default a fifth of the marginal cost at full output.
        caps: The MW above which an uncertain generator's output is spilled: a number, a dict or
            Series by generator, or a DataFrame by snapshot and generator; or None. "auto" plans
            them. The status and the bound hold for those caps.
        extra_functionality: As in PyPSA. What it adds to `network.model` holds for the schedule.
        **options: Those of `ccopt.cvxpy.solve`, and those of `network.optimize` that shape the
            model, such as `snapshots`. `joint=False` holds each limit by itself at `risk`.
            `bounded=False` lets a generator's output go below 0 and above `p_nom`.

    Returns:
        The result, in which each snapshot's constraint is named by its time, as text. Its
        objective is `network.objective + network.objective_constant`.
    """
    deadline = Deadline(options.get("time_limit"))
    if not isinstance(network, pypsa.Network):
        raise InputError(f"network is a {type(network).__name__}, but must be a pypsa.Network.")
    own, building, solving = _sorted_options(network, options)
    snapshots = _snapshots(network, building)
    balls = checked_balls(network, ball, risk, snapshots)
    tables = checked_errors(network, errors, snapshots)
    caps = checked_caps(caps, tables, network, snapshots)
    tables = [
        pd.DataFrame() if is_certain(table, own_ball, risk) else table
        for table, own_ball in zip(tables, balls, strict=True)
    ]
    if any(table.size for table in tables):
        _refuse_with_errors(network, building)
    with _restored_unless_kept(network) as keep:
        try:
            network.consistency_check(strict=_STRICT_CHECKS)
            network.optimize.create_model(
                consistency_check=False, **building, **own["model_kwargs"]
            )
        except ValueError as error:
            raise InputError(f"PyPSA cannot build this network's model. {error}") from error
        if extra_functionality is not None:
            extra_functionality(network, network.model.parameters["snapshots"].to_index())
        network.calculate_dependent_values()
        plain = Matrices(network.model, snapshots)
        host = after_earlier_reserves(network, plain)
        # A second attempt would use a holdout's samples twice.
        is_tested = solving.get("calibration") == "holdout"
        for is_cautious in False, True:  # Lower caps may allow what the cheapest do not.
            model = NetworkModel(
                network,
                host,
                tables,
                risk=risk,
                balls=balls,
                reserve_cost=reserve_cost,
                caps=caps,
                joint=own["joint"],
                bounded=own["bounded"],
                holdout=is_tested,
                seconds=deadline.left(_PLANNING),
                is_cautious=is_cautious,
            )
            may_retry = is_auto(caps) and model.has_caps and not is_cautious and not is_tested
            attempt: dict[str, Any] = solving | ({"explain": False} if may_retry else {})
            attempt["time_limit"] = deadline.left()
            result = solve(model.problem, **attempt)
            if result.objective is not None or result.interrupted or not may_retry:
                break
        if result.objective is not None:
            is_optimal = result.status is Status.OPTIMAL
            host.assign(model.x.value, model.multipliers(), result.objective, is_optimal)
            network.optimize.assign_solution()
            network.optimize.assign_duals(own["assign_all_duals"])
            network.optimize.post_processing()
            write(network, model.generator_tables())
        outline = Outline.of(network, plain, model, tables, is_solved=result.objective is not None)
        if result.objective is not None:
            keep()
    fields: dict[str, Any] = vars(result) | {"seconds": deadline.elapsed}
    if model.has_caps and result.status is not Status.UNBOUNDED:
        fields["message"] = _within_caps(result, is_auto(caps))
    return NetworkResult(**fields, _outline=outline)


def _within_caps(result: Result, are_planned: bool) -> str:
    """The solve's message, which knows only the caps that it was given."""
    caps = "the caps that were planned" if are_planned else "the `caps` that were given"
    if result.objective is not None:
        return f"{result.message} The status and the bound hold for {caps}: others may cost less."
    others = "your own `caps`" if are_planned else 'caps="auto"'
    return f"{result.message} That holds for {caps}. Others may allow a decision: try {others}."


def _refuse_with_errors(network: Any, building: dict[str, Any]) -> None:
    if network.has_scenarios:
        raise ModelError(
            "The network is stochastic, and its scenarios cannot be combined with errors. "
            "Optimise one at a time: network.get_scenario(name)."
        )
    if building.get("transmission_losses"):
        raise ModelError(
            "transmission_losses cannot be combined with errors, which flow without losses here. "
            "Leave it out, and lower s_max_pu for a margin."
        )


def _sorted_options(network: Any, options: dict[str, Any]) -> tuple[dict[str, Any], ...]:
    """This module's options, those that build PyPSA's model, and those that solve it."""
    defaults = pypsa.options.params.optimize
    options = dict(options)
    if str(name := options.pop("solver_name", None) or "highs").lower() != "highs":
        options.setdefault("solver", str(name).upper())
    if options.pop("log_to_console", False):
        options.setdefault("verbose", True)
    shaping = set(inspect.signature(network.optimize.create_model).parameters)
    shaping -= {"kwargs", "consistency_check"}
    known = [*_OWN_OPTIONS, *sorted(shaping), *_SOLVE_OPTIONS]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"{abridge(unknown)} is not an option. Choose from {', '.join(known)}.")
    own = {name: options.get(name, default) for name, default in _OWN_OPTIONS.items()}
    if own["model_kwargs"] is None:
        own["model_kwargs"] = defaults.model_kwargs
    building = {name: options[name] for name in shaping & set(options)}
    constant = "include_objective_constant"
    if constant in shaping and building.get(constant) is None:  # PyPSA's default, which warns.
        building[constant] = getattr(defaults, constant) is not False
    return own, building, {name: options[name] for name in _SOLVE_OPTIONS if name in options}


def _snapshots(network: Any, building: dict[str, Any]) -> pd.Index:
    try:
        snapshots = as_index(network, building.get("snapshots"), "snapshots")
    except (ValueError, TypeError):
        snapshots = network.snapshots[:0]
    if not len(snapshots):
        raise InputError(f"snapshots must be some of the network's: {abridge(network.snapshots)}.")
    return snapshots


@contextmanager
def _restored_unless_kept(network: Any) -> Iterator[Callable[[], None]]:
    """Building a model changes a network, which `extra_functionality` may know by name: so the
    work is done on the network itself, and undone."""
    attributes = dict(vars(network))
    saved = [
        (c, c.static.copy(), {name: table.copy() for name, table in c.dynamic.items()})
        for c in network.components.values()
    ]
    try:
        yield saved.clear
    finally:
        if saved:
            vars(network).clear()
            vars(network).update(attributes)
        for component, static, dynamic in saved:
            component.static = static
            component.dynamic.clear()
            component.dynamic.update(dynamic)
