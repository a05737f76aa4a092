"""EvolveRouter (arXiv 2604.05149): a graph network ranks agents, and their prompts evolve."""

from topoloom.policies.evolve_router.policy import EvolveRouter

__all__ = ["EvolveRouter"]
