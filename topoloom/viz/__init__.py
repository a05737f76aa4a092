"""Pictures of plans and runs: offline, with no server and no system Graphviz.

`views` decides what a picture shows, `formats` writes it, and `scene` joins the two. `viewer` is
the HTML page, `live` the terminal display, and `charts` the figures of training reports.
"""

from topoloom.viz.picture import Picture, draw, html_page

__all__ = ["Picture", "draw", "html_page"]
