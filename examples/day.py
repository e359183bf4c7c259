"""An evening of RTS-GMLC with its battery (data: DOE/NREL/ALLIANCE). Give hours=24 for a day."""

from ccopt import Wasserstein
from ccopt.models.day import DayDispatch
from ccopt.models.day_study import day_study
from ccopt.models.rts_gmlc import rts_system

system = rts_system()
study = day_study(system.farms, system.wind, "2020-08-26 18:00", hours=4, window_days=30)
day = system.day(study.times)

# Leave out the ball to have each step's radius calibrated, as `ccopt dispatch --hours` does.
model = DayDispatch(day, study.farms, study.forecast, study.errors, ball=Wasserstein(1.0))
schedule = model.solve()

print(schedule)
print(schedule.steps.round(2).to_string())
print(schedule.storage.drop(columns=["bus", "island"]).round(2).to_string())
print("Held out:", schedule.replay(study.held_out))
schedule.report("day.html", study=study)
