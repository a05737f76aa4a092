"""Generated questions about short passages. The code is in `topoloom.demo.exercises`."""

from topoloom.demo.exercises import Exercise, exercises

__all__ = ["Exercise", "exercises"]
