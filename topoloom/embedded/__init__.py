"""The team that runs with no key. The code is in `topoloom.demo`."""

from topoloom.demo.team import embedded_team

__all__ = ["embedded_team"]
