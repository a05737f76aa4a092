"""Uno-Orchestra (arXiv 2605.05007): answer at once, or route subtasks to (model, skill) pairs."""

from topoloom.policies.uno.policy import Uno

__all__ = ["Uno"]
