"""Which model to load, and the lock and error handling around loading it. Imports no torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from logging import LogRecord

from topoloom.errors import InputError, needs_extra

# transformers' lazy imports and its weight initialisation both change process-wide state.
ONE_AT_A_TIME = threading.Lock()

MAX_HUB_TIMEOUT_SECONDS = 24 * 60 * 60

# Warnings that stock checkpoints cause in correct use, and that a user can do nothing about.
_NOISE = (
    "so we will NOT tie them",  # Flan-T5
    "Using custom `forced_decoder_ids`",  # Whisper, and the next two
    "will default to language detection",
    "Passing `generation_config` together with",
)


@dataclass(frozen=True)
class Source:
    """Which weights to load. Equal sources share one copy."""

    model: str
    adapter: str | None = None
    device: str | None = None
    dtype: str | None = None


def _is_not_noise(record: LogRecord) -> bool:
    return not any(noise in record.getMessage() for noise in _NOISE)


def limit_hub_timeouts() -> None:
    """Lower the Hugging Face client's timeouts to `MAX_HUB_TIMEOUT_SECONDS`.

    It reads them from the environment, and one of over 24 days overflows in its HTTP client.
    """
    from huggingface_hub import constants

    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), MAX_HUB_TIMEOUT_SECONDS))


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Hold this while importing transformers and loading the model called `name`."""
    with ONE_AT_A_TIME, needs_extra("learn", "A local model"):
        limit_hub_timeouts()
        from transformers.utils import logging

        # The weight-loading progress bar would garble a live display. Download bars stay.
        previous = logging.set_tqdm_hook(
            lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True})
        )
        for handler in logging.get_logger().handlers:
            handler.addFilter(_is_not_noise)
        try:
            yield
        except (OSError, ValueError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"Cannot load {name}: {reason}. Give a Hugging Face name such as "
                "'google/flan-t5-base', or a folder with safetensors weights."
            ) from error
        finally:
            logging.set_tqdm_hook(previous)
