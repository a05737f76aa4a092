"""The warning that recording and training give."""

import warnings


class TrainingWarning(UserWarning):
    """Recording or training finished, but its result deserves a look."""


def warn(message: str) -> None:
    warnings.warn(message, TrainingWarning, stacklevel=3)
