"""What each feature's added noise costs, and how much of it a model can bear."""

from perturb.studies.budget.costs import budget_problem, noise_budget
from perturb.studies.budget.result import NoiseBudget

__all__ = ["NoiseBudget", "budget_problem", "noise_budget"]
