"""Hugging Face models that run in this process. Importing this package loads no torch."""

from topoloom.workers.local.chat import LocalChatModel

__all__ = ["LocalChatModel"]
