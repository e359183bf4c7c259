"""`ccopt.models.pypsa`, against PyPSA's own optimum and its linear power flow."""

import hashlib
import importlib
import pickle
import sys
from functools import cache

import numpy as np
import pandas as pd
import pypsa
import pytest

from ccopt import CcoptWarning, InputError, ModelError, RadiusTracker, Wasserstein
from ccopt.models.pypsa import optimize

pypsa.options.general.allow_network_requests = False
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

HOURS = pd.date_range("2030-01-01", periods=3, freq="h")
BALL = Wasserstein(0.02)
MW = 1e-5


def triangle(hours=3):
    """The slack bus is not the first, and the line from the wind is weak."""
    return pickle.loads(pickled_triangle(hours))


@cache
def pickled_triangle(hours):
    """PyPSA takes ten times as long to build it."""
    n = pypsa.Network(snapshots=(snapshots := HOURS[:hours]))
    n.add("Bus", ["a", "b", "c"], v_nom=110)
    n.add("Line", ["ab", "bc", "ac"], bus0=["a", "b", "a"], bus1=["b", "c", "c"], x=[10, 20, 15])
    n.lines["s_nom"] = [200.0, 200.0, 105.0]
    n.add("Generator", "coal", bus="b", p_nom=250, marginal_cost=20, control="Slack")
    n.add("Generator", "gas", bus="c", p_nom=250, marginal_cost=50)
    wind = np.resize([0.5, 0.4, 0.6], len(snapshots))
    n.add("Generator", "wind", bus="a", p_nom=200, p_max_pu=pd.Series(wind, snapshots))
    load = np.resize([260.0, 310.0, 220.0], len(snapshots))
    n.add("Load", "city", bus="c", p_set=pd.Series(load, snapshots))
    return pickle.dumps(n)


def everything():
    """Two sub-networks with errors, and one of each component and limit that is convex."""
    n = triangle()
    n.snapshot_weightings.loc[:, :] = np.array([[1.0], [3.0], [2.0]])
    n.generators.loc["coal", ["marginal_cost_quadratic", "ramp_limit_up"]] = 0.02, 0.25
    n.generators.loc["gas", "marginal_cost_quadratic"] = 0.05
    n.generators.loc["wind", "marginal_cost"] = 1.0
    n.lines_t.s_max_pu["ac"] = [1.0, 0.9, 0.95]
    n.add("Carrier", "gas", co2_emissions=0.5)
    n.generators.loc["gas", "carrier"] = "gas"
    n.add("GlobalConstraint", "co2", sense="<=", constant=400)
    n.add("Bus", ["d", "x", "y", "heat"], v_nom=110)
    n.add("Transformer", "ad", bus0="a", bus1="d", x=0.1, s_nom=100, phase_shift=2)
    extend = {"s_nom_extendable": True, "capital_cost": 40, "s_nom": 5}
    n.add("Line", "dc", bus0="d", bus1="c", x=30, **extend)
    n.add("Line", "idle", bus0="a", bus1="c", x=1, s_nom=500, active=False)
    n.add("Line", "xy", bus0="x", bus1="y", x=5, s_nom=45)
    n.add("Generator", "old", bus="c", p_nom=500, marginal_cost=1, active=False)
    n.add("Generator", "hydro", bus="x", p_nom=90, marginal_cost=8, marginal_cost_quadratic=0.1)
    n.add("Generator", "new", bus="y", p_nom_extendable=True, capital_cost=9, marginal_cost=70)
    n.add("Generator", "shed", bus="c", p_nom=2e4, sign=1e-3, marginal_cost=0.3)
    n.add("Generator", "smelter", bus="b", p_nom=15, sign=-1, marginal_cost=-45)
    n.add("Load", "town", bus="y", p_set=60)
    n.add("Load", "homes", bus="heat", p_set=4)
    ports = {"bus0": "b", "bus1": "y", "bus2": "heat", "efficiency": 0.8, "efficiency2": 0.15}
    n.add("Link", "chp", p_nom=40, marginal_cost=1, marginal_cost_quadratic=0.01, **ports)
    n.add("Store", "tank", bus="heat", e_nom=10, standing_loss=0.01)
    losses = {"efficiency_store": 0.9, "efficiency_dispatch": 0.9, "marginal_cost": 0.5}
    n.add("StorageUnit", "battery", bus="c", p_nom=20, cyclic_state_of_charge=True, **losses)
    return n


def draw(count, seed, **spreads):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({name: rng.normal(1, s, count) for name, s in spreads.items()})


def replay(n, snapshot, errors):
    """By the manual's rule and PyPSA's `lpf`: which samples fail, and the generators' outputs."""
    static, at = n.generators, {name: t.loc[snapshot] for name, t in n.generators_t.items()}
    farms, loads = (
        errors.columns.intersection(static.index),
        errors.columns.intersection(n.loads.index),
    )
    forecast = n.get_switchable_as_dense("Generator", "p_max_pu").loc[snapshot] * static["p_nom"]
    forecast, cap = forecast[farms], at["p_cap"][farms]
    change = (errors[farms] + forecast).clip(upper=cap, axis=1) - np.minimum(forecast, cap)
    m = n.copy()
    m.set_snapshots(errors.index)
    m.determine_network_topology()
    area = m.buses["sub_network"]
    injected = pd.concat([change * static["sign"][farms], -errors[loads]], axis=1)
    buses = pd.concat([static["bus"][farms], n.loads["bus"][loads]])
    total = injected.T.groupby(buses.map(area)).sum().reindex(static["bus"].map(area), fill_value=0)
    move = -total.T.set_axis(static.index, axis=1) * at["participation"]
    output = (at["p"] + move / static["sign"]).add(change, fill_value=0)[static.index]
    m.generators_t.p_set = output
    m.loads_t.p_set = (
        errors.reindex(columns=n.loads.index, fill_value=0) + n.loads_t.p.loc[snapshot]
    )
    for kind, attribute in ("storage_units", "p"), ("stores", "p"), ("links", "p0"):
        if len(m.c[kind].static):
            m.c[kind].static["p_set"] = n.c[kind].dynamic[attribute].loc[snapshot]
    m.lpf()
    assert np.allclose(
        m.generators_t.p.loc[:, static["active"]], output.loc[:, static["active"]], atol=1e-3
    )
    fails = (move > at["reserve_up"] + MW) | (-move > at["reserve_down"] + MW)
    fails = fails.any(axis=1) | (output[farms] < -MW).any(axis=1)
    for kind in "Line", "Transformer":
        if len(branches := n.c[kind].static.query("active")):
            limit = (
                n.get_switchable_as_dense(kind, "s_max_pu").loc[snapshot] * branches["s_nom_opt"]
            )
            flow = m.c[kind].dynamic["p0"][branches.index]
            fails |= (flow.abs() > limit[branches.index] + MW).any(axis=1)
    return fails, output


def state(n):
    tables = {
        (c.name, k): t
        for c in n.components.values()
        for k, t in [("", c.static), *c.dynamic.items()]
    }
    return {key: table.to_csv() for key, table in tables.items()}, n._model, n._objective


def test_without_errors_it_is_pypsas_own_optimum():
    def quota(n, snapshots):
        hydro = n.model["Generator-p"].sel(name="hydro", snapshot=snapshots)
        n.model.add_constraints(hydro.sum() <= 100, name="quota")

    ours, theirs = everything(), everything()
    options = {"extra_functionality": quota, "assign_all_duals": True}
    result = optimize(ours, None, **options)
    theirs.optimize(log_to_console=False, **options)
    assert result.status == "optimal"
    assert ours.objective == pytest.approx(theirs.objective, rel=1e-6)
    assert result.objective == pytest.approx(ours.objective + 200)
    assert ours.objective_constant == theirs.objective_constant == 200
    for kind, name in [
        *(("buses", "marginal_price"), ("generators", "p"), ("lines", "p0"), ("links", "p2")),
        *(("lines", "mu_upper"), ("buses", "v_ang")),
    ]:
        tables = (n.c[kind].dynamic[name] for n in (ours, theirs))
        pd.testing.assert_frame_equal(*tables, atol=2e-2, check_exact=False)
    pd.testing.assert_series_equal(ours.statistics.opex(), theirs.statistics.opex(), atol=1)
    assert not ours.generators_t.reserve_up.any(axis=None)


def test_the_power_flow_confirms_the_risk_and_the_cost(tmp_path):
    n, spreads = everything(), {"wind": 10, "city": 6, "town": 3}
    errors = draw(200, 0, **spreads)
    result = optimize(n, errors, risk=0.1, ball=BALL, reserve_cost=2, assign_all_duals=True)
    new = draw(800, 1, **spreads)
    rates, g = result.validate(new), n.generators
    cost = (n.lines["capital_cost"] * (n.lines["s_nom_opt"] - n.lines["s_nom"])).sum()
    cost += g["capital_cost"] @ g["p_nom_opt"]
    for hour, weight in n.snapshot_weightings["objective"].items():
        fails, output = replay(n, hour, pd.concat([errors, new], ignore_index=True))
        assert fails[:200].mean() == pytest.approx(result[str(hour)].empirical_risk)
        assert fails[200:].sum() == pytest.approx(rates[hour].failures, abs=1)
        assert 0.04 < fails[200:].mean() < 0.16
        running = (
            output[:200] @ g["marginal_cost"] + output[:200] ** 2 @ g["marginal_cost_quadratic"]
        )
        link, battery = (
            n.links_t.p0.at[hour, "chp"],
            n.storage_units_t.p_dispatch.at[hour, "battery"],
        )
        held = (n.generators_t.reserve_up + n.generators_t.reserve_down).loc[hour].sum()
        cost += weight * (running.mean() + link + 0.01 * link**2 + 0.5 * battery + 2 * held)
    assert n.objective == pytest.approx(cost, rel=1e-6)

    t = n.generators_t
    ends = t.p + t.reserve_up / g["sign"], t.p - t.reserve_down / g["sign"]
    highest, lowest = np.maximum(*ends), np.minimum(*ends)
    assert (highest <= g["p_nom_opt"] + 1e-3).all(axis=None) and (lowest >= -1e-3).all(axis=None)
    assert (highest - lowest.shift())["coal"].max() <= 0.25 * 250 + MW
    assert np.allclose(t.participation[["hydro", "new"]].sum(axis=1), 1)
    assert np.allclose(t.participation.sum(axis=1), 2)

    n.export_to_netcdf(tmp_path / "solved.nc")
    again = pypsa.Network(tmp_path / "solved.nc")
    assert again.objective == pytest.approx(n.objective)
    for name in "reserve_up", "reserve_down", "participation", "p_cap":
        assert np.allclose(again.generators_t[name][g.index], t[name])
    assert pickle.loads(pickle.dumps(result)).objective == result.objective


def test_zeros_are_no_errors_unless_the_ball_adds_some():
    n, zeros = triangle(2), pd.DataFrame(0.0, range(5), ["wind", "city"])
    balls = {HOURS[0]: None, HOURS[1]: Wasserstein(0.5)}
    result = optimize(n, zeros, risk=0.1, ball=balls, caps=None)
    assert [constraint.name for constraint in result] == [str(HOURS[1])]
    assert n.generators_t.reserve_up.sum(axis=1).tolist() == pytest.approx([0, 2**0.5 * 0.5 / 0.1])


def test_a_second_solve_confirms_the_price():
    n, errors = triangle(1), draw(100, 0, wind=8, city=5)
    options = {"ball": BALL, "risk": 0.1, "method": "cvar", "caps": None}
    first = optimize(n, errors, **options)
    prices = n.buses_t.marginal_price.iloc[0].copy()
    n.add("Load", ["more a", "more c"], bus=["a", "c"], p_set=[0.1, 0.01])
    rise = optimize(n, errors, **options).objective - first.objective
    assert rise == pytest.approx(0.1 * prices["a"] + 0.01 * prices["c"], rel=1e-4)
    assert prices["a"] < prices["c"] - 10


def test_a_holdout_keeps_its_samples_out_of_the_fit():
    errors, found = draw(200, 0, wind=25, city=8).clip(-100, 100), []
    for last in 0, -30:  # It is in the half that is only tested.
        errors.loc[199], n = [90, last], behind(110)
        result = optimize(n, errors, risk=0.2, method="cvar", calibration="holdout")
        found.append([result.objective, n.generators_t.p_cap["wind"].item()])
        assert result[HOURS[0]].advice.proved
    assert found[0] == pytest.approx(found[1], rel=1e-9)


def test_each_snapshot_can_have_a_tracker():
    trackers = {hour: RadiusTracker() for hour in HOURS[:2]}
    balls = {hour: Wasserstein(tracker) for hour, tracker in trackers.items()}
    result = optimize(triangle(2), draw(100, 0, wind=8), risk=0.1, ball=balls)
    trackers[HOURS[1]].observe(result[HOURS[1]], pd.DataFrame({"wind": [0.0, -90.0]}))
    assert trackers[HOURS[1]].failure_rate == 0.5


def behind(rating):
    n = triangle(1)
    n.add("Bus", "coast", v_nom=110)
    n.add("Line", "cable", bus0="coast", bus1="a", x=5, s_nom=rating)
    n.generators.loc["wind", "bus"] = "coast"
    return n


@pytest.mark.parametrize(("rating", "spread"), [(60, 12), (500, 20)])
def test_a_planned_cap_is_safe_and_near_the_best(rating, spread):
    n, errors = behind(rating), draw(1100, 0, wind=spread, city=8).clip(-100, 100)
    n.lines.loc["ac", "s_nom"] = 300
    options = {"risk": 0.1, "ball": BALL}
    result = optimize(n, errors[:100], **options)
    cap = n.generators_t.p_cap["wind"].item()
    assert cap == pytest.approx(rating, rel=1e-4) if rating < 500 else 110 < cap < 140
    fails, output = replay(n, HOURS[0], errors)
    assert fails[:100].mean() <= 0.1
    assert fails.sum() == result.validate(errors)[HOURS[0]].failures
    assert (output["wind"] <= 100 + errors["wind"] + MW).all()
    assert "hold for the caps that were planned" in result.message
    for other in (0.85 * cap, None) if rating == 500 else ():
        assert result.objective < optimize(n, errors[:100], caps=other, **options).objective


def test_caps_may_be_given_and_no_more_is_claimed_than_holds_for_them():
    n, errors = behind(60), draw(100, 0, wind=12, city=6)
    options = {"risk": 0.1, "ball": BALL, "explain": False}
    withheld = optimize(n, errors, caps=None, **options)
    assert n.generators_t.p_cap["wind"].item() == np.inf
    assert n.generators_t.p["wind"].item() < 45
    proved = withheld.report(calibrate=False).data["first_page"]["proved"]
    assert "other caps may cost less" in proved[-1]
    n.generators["p_nom"] = [230.0, 0, 200]
    n.lines.loc[["bc", "ac"], "s_nom"] = 300
    stuck = optimize(n, errors, caps=n.generators_t.p_cap, **options)
    assert stuck.objective is None and "Others may allow a decision" in stuck.message
    assert optimize(n, errors, caps={"wind": 55}, **options).objective is not None
    assert n.generators_t.p.loc[HOURS[0], ["wind", "coal"]].tolist() == pytest.approx([55, 205])


def test_lower_caps_are_tried_where_the_cheapest_allow_no_decision():
    n, errors = behind(40), draw(100, 0, wind=60, village=5).clip(-100, 100)
    n.add("Load", "village", bus="coast", p_set=10)
    n.lines.loc["ac", "s_nom"] = 300
    # With a scale, the plan does not see how far the ball reaches.
    result = optimize(n, errors, risk=0.1, ball=Wasserstein(0.5, scale=[1, 1]), method="cvar")
    assert result.objective is not None
    assert 25 < n.generators_t.p_cap["wind"].item() < 50 + errors["village"].min()


def test_ramps_start_from_the_reserves_of_an_earlier_call():
    n, errors = triangle(2), draw(100, 0, city=5)
    n.lines["s_nom"] = 500.0
    n.generators.loc["coal", ["ramp_limit_up", "ramp_limit_down"]] = 0.12
    options = {"risk": 0.1, "ball": BALL, "reserve_cost": {"coal": 1}, "method": "cvar"}
    for hour in 0, 1:
        optimize(n, errors, snapshots=HOURS[[hour]], **options)
    t = n.generators_t
    highest, lowest = (t.p + t.reserve_up)["coal"], (t.p - t.reserve_down)["coal"]
    assert t.reserve_down.at[HOURS[0], "coal"] > 5
    assert highest.iloc[1] - lowest.iloc[0] == pytest.approx(30)

    n.loads_t.p_set.loc[HOURS[0], "city"] = 250
    n.optimize(snapshots=HOURS[:1], log_to_console=False)  # It leaves the old reserves.
    optimize(n, None, snapshots=HOURS[1:2])
    assert n.generators_t.p["coal"].tolist() == pytest.approx([150, 180])


def test_the_report_has_the_whole_cost_the_capacity_and_errors_that_cannot_happen():
    n, errors = triangle(1), draw(300, 0, city=5, wind=10)
    n.generators.loc["gas", ["p_nom_extendable", "capital_cost"]] = True, 30
    n.generators_t.p_max_pu["wind"] = 0.0
    with pytest.warns(CcoptWarning, match="below 0 MW"):
        result = optimize(n, errors[:100], risk=0.1, ball=BALL)
    report = result.report(held_out=errors[100:], calibrate=False)
    page, built = report.data["first_page"], n.generators.at["gas", "p_nom_opt"]
    assert page["objective"] == pytest.approx(n.objective + 250 * 30)
    assert page["extra_cost"] == pytest.approx(page["objective"] - 236.25 * 20 - 23.75 * (50 + 30))
    assert f"Generator gas at {built:.4g}" in " ".join(report.text().split())
    assert [own["sha256"] for own in page["inputs"]] == [
        hashlib.sha256(np.ascontiguousarray(own).tobytes()).hexdigest()
        for own in (errors[:100], errors[100:])
    ]
    for own, kind in (errors[:100], "samples"), (errors[100:], "held-out samples"):
        share = f"{100 * (own['wind'] < 0).mean():g}% of the {kind}"
        assert any("take wind below 0 MW" in alert and share in alert for alert in page["alerts"])


def test_committed_units_hold_the_reserves_and_the_report_says_so(tmp_path):
    n, errors = triangle(2), draw(600, 0, wind=50, city=5).clip(-80, 100)
    n.generators.loc[["coal", "gas"], ["committable", "p_min_pu"]] = True, 0.3
    n.loads_t.p_set["city"] = [150.0, 160.0]
    certain = n.copy()
    certain.optimize(log_to_console=False)
    given = {"2030-01-01 00:00": errors[:200], HOURS[1]: None}
    result = optimize(n, given, risk=0.1, ball=BALL, calibrate_on="relaxation")
    t, units = n.generators_t, ["coal", "gas"]
    assert t.status.loc[HOURS[0], units].tolist() == [1, 0]
    assert ((t.p - t.reserve_down)[units] >= 75 * t.status[units] - MW).all(axis=None)
    assert ((t.p + t.reserve_up)[units] <= 250 * t.status[units] + MW).all(axis=None)
    assert not t.reserve_up.loc[HOURS[1]].any()
    fails, _ = replay(n, HOURS[0], errors[200:])
    page = result.report(tmp_path / "day.html", held_out=errors[200:], calibrate=False).data[
        "first_page"
    ]
    assert page["extra_cost"] == pytest.approx(n.objective - certain.objective)
    assert [failure["rate"] for failure in page["failures"]] == [pytest.approx(fails.mean())]
    assert "Storage and links keep their schedules" in (tmp_path / "day.html").read_text("utf-8")


def test_each_investment_period_has_its_own_grid_and_weight():
    def built(periods):
        n = triangle(1)
        n.investment_periods = periods
        n.investment_period_weightings["objective"] = [(p - 2020) / 10 for p in periods]
        n.add("Line", "late", bus0="a", bus1="c", x=10, s_nom=80, build_year=2040)
        return n

    options = {"ball": Wasserstein(0), "method": "cvar", "multi_investment_periods": True}
    errors, both, late = draw(100, 0, wind=15), built([2030, 2040]), triangle(1)
    late.add("Line", "late", bus0="a", bus1="c", x=10, s_nom=80)
    result = optimize(both, errors, **options)
    options.pop("multi_investment_periods")
    alone = [optimize(n, errors, **options).objective for n in (triangle(1), late)]
    assert result.objective == pytest.approx(alone[0] + 2 * alone[1])
    assert result[2040, HOURS[0]].name == "2040 2030-01-01 00:00:00"


def test_a_failure_leaves_the_network_as_it_was():
    n, errors = triangle(), draw(50, 0, wind=10)
    before = state(n)
    with pytest.warns(CcoptWarning, match="wind at 2030-01-01 00:00:00 (below|above)"):
        wild = optimize(
            n, errors.assign(city=errors["wind"]) * [20, 60], ball=BALL, snapshots=HOURS[:1]
        )
    assert wild.objective is None
    assert state(n) == before
    with pytest.raises(InputError, match="nothing to validate"):
        wild.validate(errors)
    with pytest.raises(ModelError, match="no generator can answer the errors of wind"):
        optimize(n, errors, reserve_cost={"coal": np.inf})
    assert state(n) == before


def change(kind, name, **values):
    def apply(n):
        n.c[kind].static.loc[name, list(values)] = list(values.values())

    return apply


WIND = draw(20, 0, wind=5)


def ordered_set(n, _):
    picks = n.model.add_variables(0, 1, coords=[pd.RangeIndex(2, name="k")], name="picks")
    n.model.add_sos_constraints(picks, sos_type=1, sos_dim="k")


@pytest.mark.parametrize(
    ("edit", "given", "message"),
    [
        (None, {"errors": WIND.to_numpy()}, "must be a DataFrame"),
        (None, {"errors": WIND.rename(columns={"wind": "sun"})}, "sun, which name no generator"),
        (None, {"errors": WIND.shift()}, "wind that are missing"),
        (None, {"errors": {"wind": WIND["wind"]}}, "not one snapshot"),
        (None, {"errors": {HOURS[1]: WIND}}, "no entry for snapshots 2030-01-01 00:00:00"),
        (None, {"solvr": "x"}, "solvr is not an option"),
        (None, {"transmission_losses": True}, "transmission_losses cannot be combined"),
        (None, {"errors": None, "risk": 5}, "risk"),
        (None, {"caps": {"coal": 5}}, "coal, which are repeated or are not generators with"),
        (None, {"caps": {"wind": "high"}}, "caps is negative or not a number for wind"),
        (change("Generator", "wind", p_min_pu=0.3), {"caps": 50}, "below the 60 MW"),
        (None, {"reserve_cost": -1}, "reserve_cost is negative"),
        (None, {"extra_functionality": ordered_set}, r"special ordered sets \(picks\)"),
        (lambda n: n.add("Load", "wind", bus="a"), {}, "a generator or a load"),
        (lambda n: n.set_scenarios(["dry", "wet"]), {}, "stochastic"),
        (change("Generator", "wind", p_nom_extendable=True), {}, "wind .* are p_nom_extendable"),
        (change("Generator", "gas", marginal_cost_quadratic=-1.0), {}, "not convex"),
        (change("Line", "ab", x=0.0), {}, "Line ab have no impedance"),
    ],
)
def test_refusals_name_their_cause(edit, given, message):
    n = triangle(2)
    if edit:
        edit(n)
    with pytest.raises(InputError, match=message):
        optimize(n, **{"errors": WIND, "ball": BALL} | given)
    assert n._model is None


def test_its_absence_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypsa", None)
    monkeypatch.delitem(sys.modules, "ccopt.models.pypsa")
    with pytest.raises(ImportError, match=r"ccopt\[pypsa\]"):
        importlib.import_module("ccopt.models.pypsa")


def test_a_schedule_that_is_not_proved_best_logs_no_warning(caplog):
    n = triangle(1)
    errors = pd.DataFrame(np.random.default_rng(0).normal(0, 10, (60, 2)), columns=["wind", "city"])
    assert optimize(n, errors, risk=0.2, ball=BALL).status == "feasible"
    assert n.model.termination_condition == "suboptimal"
    assert "sub-optimal" not in caplog.text


@pytest.mark.parametrize("caps", ["auto", None])
def test_planned_caps_void_the_proof_of_an_order_statistic(caps):
    n = pypsa.Network(snapshots=HOURS[:1])
    n.add("Bus", "a")
    n.add("Generator", "gas", bus="a", p_nom=300, marginal_cost=50)
    n.add("Generator", "wind", bus="a", p_nom=200, p_max_pu=0.5)
    n.add("Load", "city", bus="a", p_set=250)
    result = optimize(n, draw(200, 0, wind=8), risk=0.1, joint=False, caps=caps, bounded=False)
    assert result[HOURS[0]].advice.proved == (caps is None)
