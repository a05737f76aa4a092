"""What the three planners share: the repair loop, prompts, and readers for loose text."""

from topoloom.policies.planning.planner import Message, Planner

__all__ = ["Message", "Planner"]
