"""Workers, their prices and limits, pool files, local models and tools."""

from topoloom.workers.request import Request
from topoloom.workers.worker import Worker

__all__ = ["Request", "Worker"]
