"""One FTRL step. The names exported here are what a solver plug-in works with."""

from occufrl._inputs import Floats, Integers
from occufrl.passes.forms import Network, RowSets
from occufrl.polytopes.budgets import Budget
from occufrl.regularizers import Powers
from occufrl.solving.problem import Answer, Problem, Solver
from occufrl.solving.registry import solver_names
from occufrl.solving.solve import solve
from occufrl.solving.step import Point, Step

__all__ = [
    "Answer",
    "Budget",
    "Floats",
    "Integers",
    "Network",
    "Point",
    "Powers",
    "Problem",
    "RowSets",
    "Solver",
    "Step",
    "solve",
    "solver_names",
]
