"""The viewer: one HTML file that holds every view of a plan, a run or many runs."""

from topoloom.viz.viewer.page import viewer_page

__all__ = ["viewer_page"]
