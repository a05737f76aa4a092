"""What each middleware must know of the other while a model call passes through both."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from langchain_core.language_models import BaseChatModel

from topoloom.workers import Worker

# The router's choice, whose price and output limit the budget then uses.
routed_worker: ContextVar[Worker | None] = ContextVar("topoloom_routed_worker", default=None)
# The model that the budget has reserved for, which the router must not then replace.
reserved_model: ContextVar[BaseChatModel | None] = ContextVar("topoloom_reserved", default=None)


@contextmanager
def holding[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
