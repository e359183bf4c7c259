"""Every tolerance that decides whether a decision is accepted."""

# Keeps 0.29 * 100 from flooring to 28. Relative to the mass being counted.
MASS_TOL = 1e-11

# A sample may lie this far past a boundary and count as on it. Relative to the samples' spread.
DISTANCE_TOL = 1e-9

# Nor may it lie farther past than this share of a positive radius.
RADIUS_SHARE_TOL = 1e-5

# Rounding in the sums that make a row. Relative to the sizes of their terms.
ROUNDING_TOL = 1e-14

# A row whose coefficients are this small, relative to their size at a unit decision, is solver
# noise around a row with no uncertainty.
NOISE_TOL = 1e-9

# A sample this far outside its bounds is rounding. Relative to the samples' size.
SUPPORT_TOL = 2e-7

# A bound is left out of a model if the samples' spread is below this share of the way to it. It
# would change the cost of the ball by no more than that share.
FAR_TOL = 1e-6

# A decision is certified if it tolerates the radius times one minus this.
RADIUS_TOL = 1e-9

# Violation allowed in the host's rows, bounds and cones, relative to the sizes of their terms.
HOST_TOL = 1e-6

# What is left of a row's terms is lost on a solver if it is below this share of them.
CANCELLING_TOL = 1e-8

# A gap this small is closed, which matters where the optimum is 0. Relative to a typical cost.
ABSOLUTE_GAP = 5e-9

# Rounding may put a bound this far above a certified objective. Relative to it and a typical cost.
BOUND_TOL = 1e-5

# Margins that the repair of a near miss tries in turn, in units of a row's magnitude.
PADDINGS = (1e-8, 1e-6, 1e-5, 1e-4)
