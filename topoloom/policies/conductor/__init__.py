"""Conductor (arXiv 2512.04388): a plan is three lists, of workers, subtasks and access."""

from topoloom.policies.conductor.policy import Conductor

__all__ = ["Conductor"]
