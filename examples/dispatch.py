"""Dispatch energy and reserves for one hour of RTS-GMLC (data: DOE/NREL/ALLIANCE)."""

from ccopt import Wasserstein
from ccopt.models.conditioning import ErrorModel
from ccopt.models.dispatch import Dispatch
from ccopt.models.rts_gmlc import STUDY_HOUR, rts_system

system = rts_system()
forecast = system.wind.forecast_at(STUDY_HOUR)
farms = system.farms.to_frame().assign(forecast=forecast, capacity=system.wind.capacity)
errors = ErrorModel(system.wind.before(STUDY_HOUR, days=60))

# Leave out the ball to have its radius calibrated, as `ccopt dispatch` does.
ball = Wasserstein(radius=1.0)
schedule = Dispatch(system.grid_at(STUDY_HOUR), farms, errors.samples(forecast), ball=ball).solve()

print(schedule.result)
print(schedule.farms.round(1))
print(schedule.units.nlargest(5, "up").round(2).to_string())
print(schedule.lines_at_risk.round(3))
print(schedule.validate(errors.samples(forecast, system.wind.since(STUDY_HOUR, days=30))))
