"""What the front ends for CVXPY and Pyomo share."""
