"""Batches on many machines. Temporal hands out the tasks; Postgres holds all else."""

from topoloom.errors import needs_extra

with needs_extra("temporal", "A batch on Temporal"):
    from topoloom.integrations.temporal.worker import serve_batches

__all__ = ["serve_batches"]
