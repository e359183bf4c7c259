"""A day on a PyPSA network with wind, sun and a battery: `n.optimize()`, and then with reserves."""

import numpy as np
import pandas as pd
import pypsa

from ccopt.models.pypsa import optimize

n = pypsa.Network(name="North and south")
n.set_snapshots(pd.date_range("2030-06-01", periods=6, freq="4h"))
n.snapshot_weightings.loc[:, :] = 4.0

n.add("Carrier", ["AC", "wind", "solar", "coal", "gas", "battery"])
n.add("Bus", ["north", "west", "south"], v_nom=380, x=[9.5, 7.0, 11.0], y=[54.0, 51.3, 48.5])
n.add(
    "Line",
    ["north-west", "north-south", "west-south"],
    bus0=["north", "north", "west"],
    bus1=["west", "south", "south"],
    x=[80, 150, 100],
    r=[8, 15, 10],
    s_nom=[700, 520, 900],
)
n.add("Load", "demand", bus="south", p_set=[900, 950, 1400, 1450, 1500, 1200])
n.add(
    "Generator",
    ["coal", "gas"],
    bus=["west", "south"],
    carrier=["coal", "gas"],
    p_nom=[900, 800],
    marginal_cost=[35, 70],
)
wind, sun = [0.6, 0.55, 0.45, 0.4, 0.5, 0.65], [0, 0.1, 0.55, 0.7, 0.25, 0]
n.add("Generator", "wind", bus="north", carrier="wind", p_nom=1200, p_max_pu=wind)
n.add("Generator", "solar", bus="south", carrier="solar", p_nom=600, p_max_pu=sun)
n.add(
    "StorageUnit",
    "battery",
    bus="south",
    carrier="battery",
    p_nom=100,
    max_hours=4,
    efficiency_store=0.9,
    cyclic_state_of_charge=True,
)


def forecast_errors(count: int, seed: int) -> dict[pd.Timestamp, pd.DataFrame]:
    """Actual minus forecast MW, by snapshot. These are drawn; yours come from past forecasts."""
    rng, errors = np.random.default_rng(seed), {}
    for snapshot, p_max_pu in n.generators_t.p_max_pu.iterrows():
        actual = (p_max_pu.to_numpy() * rng.normal(1, 0.1, (count, 2))).clip(0, 1)
        table = pd.DataFrame(actual, columns=p_max_pu.index) - p_max_pu
        table *= n.generators.p_nom[table.columns]
        errors[snapshot] = table.assign(demand=rng.normal(0, 25, count))
    return errors


n.optimize(log_to_console=False, include_objective_constant=False)
deterministic = n.objective

result = optimize(n, forecast_errors(500, seed=0), risk=0.05, reserve_cost=5)

print(result)
print(f"Reserves and margins add {n.objective / deterministic - 1:.1%} to the cost.")
print(n.statistics.energy_balance().round())
print(n.generators_t.reserve_up[["coal", "gas"]].round())
print(n.buses_t.marginal_price.round(1))

new = forecast_errors(5000, seed=1)
for snapshot, found in result.validate(new).items():
    print(f"At {snapshot:%H:%M} some limit fails on {found.rate:.1%} of new errors.")
result.report("pypsa_reserves.html", held_out=new, calibrate=False)
