"""Fitting small models on a CPU."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def minimize(loss: Callable[[], Tensor], parameters: Iterable[Tensor], steps: int) -> None:
    """Full-batch L-BFGS, which has no learning rate to tune."""
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=steps, history_size=20, line_search_fn="strong_wolfe"
    )

    def with_gradients() -> Tensor:
        optimizer.zero_grad()
        (value := loss()).backward()
        return value

    optimizer.step(with_gradients)


@contextmanager
def one_thread() -> Iterator[int]:
    """Keep torch to one thread within the block, which gets the number that it had.

    Its threads spin while they wait for each other. On small tensors they gain little, and on a
    busy machine the spinning multiplies the CPU time.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)
