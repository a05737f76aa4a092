"""The public names for recording, training and evaluating routers.

The code is in `topoloom.evaluation` and `topoloom.policies`. Importing this does not import torch.
"""

from topoloom.evaluation.metrics import judge
from topoloom.evaluation.recorder import record
from topoloom.evaluation.recording import Recording
from topoloom.evaluation.report import Report
from topoloom.evaluation.tasks import Task
from topoloom.evaluation.warning import TrainingWarning
from topoloom.policies.evaluate_router import evaluate
from topoloom.policies.evolve_router.evolution import evolve
from topoloom.policies.evolve_router.roles import ROLES
from topoloom.policies.train_router import train

__all__ = [
    "ROLES",
    "Recording",
    "Report",
    "Task",
    "TrainingWarning",
    "evaluate",
    "evolve",
    "judge",
    "record",
    "train",
]
