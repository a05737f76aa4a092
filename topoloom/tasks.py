"""Tasks and task files. The code is in `topoloom.evaluation.tasks`."""

from topoloom.evaluation.tasks import Task, read_tasks

__all__ = ["Task", "read_tasks"]
