"""Batches: many tasks through one team, under one budget, with the results in one file."""

from topoloom.integrations.batch.driver import arun_batch, run_batch
from topoloom.integrations.batch.results import BatchSummary

__all__ = ["BatchSummary", "arun_batch", "run_batch"]
