"""One way to write scalar models in both front ends, mistakes included."""

import cvxpy as cp
import pyomo.environ as pyo

import ccopt
import ccopt.cvxpy
import ccopt.pyomo


class CvxpySketch:
    def __init__(self):
        self.constraints = []
        self.objective = None
        self._problem = None

    sqrt, square, inverse = map(staticmethod, (cp.sqrt, cp.square, cp.inv_pos))
    square_over = staticmethod(cp.quad_over_lin)

    @staticmethod
    def root_of_product(a, b):
        return cp.geo_mean(cp.hstack([a, b]))

    def variable(self, name, lower=None, upper=None):
        return cp.Variable(name=name, bounds=None if lower is upper is None else [lower, upper])

    def binary(self, name):
        return cp.Variable(name=name, boolean=True)

    def parameter(self, name, value):
        return cp.Parameter(name=name, value=value)

    def uncertain(self, samples, name="xi", **options):
        return ccopt.cvxpy.Uncertain(samples, **options)

    def chance(self, rows, *, risk=0.2, radius=0.05, name="limit", **ball):
        ball = ccopt.Wasserstein(radius=radius, **ball)
        return self.require(ccopt.cvxpy.ChanceConstraint(rows, risk=risk, ball=ball, name=name))

    def require(self, constraint):
        self.constraints.append(constraint)
        return constraint

    def minimise(self, cost):
        self.objective = cp.Minimize(cost)

    @property
    def model(self):
        if self._problem is None:
            self._problem = cp.Problem(self.objective, self.constraints)
        return self._problem

    def solve(self, **options):
        return ccopt.cvxpy.solve(self.model, **options)

    def reformulate(self, method):
        return ccopt.cvxpy.reformulate(self.model, method=method)

    def solve_natively(self):
        self.model.solve()

    def dual(self, constraint):
        return abs(float(constraint.dual_value))

    def listing(self):
        return str(self.model), [variable.value for variable in self.model.variables()]


class PyomoSketch:
    def __init__(self):
        self.model = pyo.ConcreteModel()
        self.model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)

    def _add(self, name, component):
        self.model.add_component(name, component)
        return component

    sqrt = staticmethod(pyo.sqrt)
    square = staticmethod(lambda a: a**2)
    inverse = staticmethod(lambda a: 1 / a)
    square_over = staticmethod(lambda a, b: a**2 / b)
    root_of_product = staticmethod(lambda a, b: pyo.sqrt(a * b))

    def variable(self, name, lower=None, upper=None):
        return self._add(name, pyo.Var(bounds=(lower, upper)))

    def binary(self, name):
        return self._add(name, pyo.Var(within=pyo.Binary))

    def parameter(self, name, value):
        return self._add(name, pyo.Param(initialize=value, mutable=True))

    def uncertain(self, samples, name="xi", **options):
        return self._add(name, ccopt.pyomo.Uncertain(samples, **options))

    def chance(self, rows, *, risk=0.2, radius=0.05, name="limit", **ball):
        ball = ccopt.Wasserstein(radius=radius, **ball)
        return self._add(name, ccopt.pyomo.ChanceConstraint(rows, risk=risk, ball=ball))

    def require(self, constraint):
        name = f"row{len(list(self.model.component_objects()))}"
        return self._add(name, pyo.Constraint(expr=constraint))

    def minimise(self, cost):
        self._add("cost", pyo.Objective(expr=cost))

    def solve(self, **options):
        return ccopt.pyomo.solve(self.model, **options)

    def reformulate(self, method):
        return ccopt.pyomo.reformulate(self.model, method=method)

    def solve_natively(self):
        pyo.SolverFactory("highs").solve(self.model)

    def dual(self, constraint):
        return abs(self.model.dual[constraint])

    def listing(self):
        components = [(part.name, part.active) for part in self.model.component_objects()]
        variables = self.model.component_data_objects(pyo.Var)
        return components, [(v.name, v.value, v.fixed, v.bounds) for v in variables]


SKETCHES = {"cvxpy": CvxpySketch, "pyomo": PyomoSketch}
