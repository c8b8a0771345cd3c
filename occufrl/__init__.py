"""Online learning in tabular MDPs: fast, certified FTRL over occupancy measures."""

from occufrl import adversaries, bridge, estimators, objectives, plots
from occufrl.adversaries import Adversary
from occufrl.checks import check_learner, check_regularizer, check_solver
from occufrl.confidence import ConfidenceSet
from occufrl.environments import Environment, load
from occufrl.errors import InputError, SolverError
from occufrl.experiments import Comparison, compare, load_comparison, load_learner, save_learner
from occufrl.learners import FTRL, Adaptive, Learner, make_learner, performance_difference
from occufrl.models.episode import Episode
from occufrl.models.features import Features
from occufrl.models.layered import LayeredMDP
from occufrl.models.layout import Layout
from occufrl.models.stationary import StationaryMDP
from occufrl.offline import estimate
from occufrl.plots.drawing import draw
from occufrl.polytopes import BoxPolytope, L1Polytope, OccupancyPolytope
from occufrl.regularizers import (
    CausalEntropy,
    Euclidean,
    LogBarrier,
    OnStates,
    Regularizer,
    Shannon,
    Tsallis,
)
from occufrl.simulation import Run, run
from occufrl.solving import Budget, Step, solve
from occufrl.solving.many import solve_many
from occufrl.storage.policy_file import load_policy, policy_table
from occufrl.storage.saving import save, step_table
from occufrl.validation import validate

__version__ = "0.3.0"

__all__ = [
    "FTRL",
    "Adaptive",
    "Adversary",
    "BoxPolytope",
    "Budget",
    "CausalEntropy",
    "Comparison",
    "ConfidenceSet",
    "Environment",
    "Episode",
    "Euclidean",
    "Features",
    "InputError",
    "L1Polytope",
    "LayeredMDP",
    "Layout",
    "Learner",
    "LogBarrier",
    "OccupancyPolytope",
    "OnStates",
    "Regularizer",
    "Run",
    "Shannon",
    "SolverError",
    "StationaryMDP",
    "Step",
    "Tsallis",
    "adversaries",
    "bridge",
    "check_learner",
    "check_regularizer",
    "check_solver",
    "compare",
    "draw",
    "estimate",
    "estimators",
    "load",
    "load_comparison",
    "load_learner",
    "load_policy",
    "make_learner",
    "objectives",
    "performance_difference",
    "plots",
    "policy_table",
    "run",
    "save",
    "save_learner",
    "solve",
    "solve_many",
    "step_table",
    "validate",
]
