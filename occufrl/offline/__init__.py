"""From a log to a model, and to a policy with a guarantee."""

from occufrl.offline.estimation import Estimate, estimate
from occufrl.offline.safe_plan import SafePlan

__all__ = ["Estimate", "SafePlan", "estimate"]
