"""Training a transformer to plan: SFT, GRPO, Agentic-GRPO and DA-GRPO. It needs `[learn]`."""

from topoloom.errors import needs_extra
from topoloom.policies.planning.training.settings import PlannerSettings

with needs_extra("learn", "Training a planner"):
    from topoloom.policies.planning.training.report import PlannerReport
    from topoloom.policies.train_planner import train_planner

__all__ = ["PlannerReport", "PlannerSettings", "train_planner"]
