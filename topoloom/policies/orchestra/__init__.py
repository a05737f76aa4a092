"""Orchestra-o1 (arXiv 2606.13707): delegate to tool-using sub-agents, in any modality."""

from topoloom.policies.orchestra.policy import Orchestra

__all__ = ["Orchestra"]
