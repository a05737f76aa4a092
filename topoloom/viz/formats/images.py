"""DOT text to SVG, PNG and PDF, with the Graphviz inside pygraphviz's wheel."""

import functools
import html
import os
import re
import sys
import tempfile
import threading
from collections.abc import Mapping

from topoloom.errors import TopoloomError
from topoloom.viz.style import printable

SHARP_PNG_PIXELS = 5_000_000
MAX_PNG_PIXELS = 25_000_000
MAX_PNG_SIDE = 16_000

# Graphviz keeps its parser and its layout state in globals.
_graphviz = threading.Lock()


def to_svg(dot: str, tooltips: Mapping[str, str]) -> str:
    """Draw DOT as an SVG document, with a tooltip for some of its nodes."""
    svg = _draw(dot, "svg").decode()
    # The doctype names a remote file, and the comments name the Graphviz build.
    svg = re.sub(r"<!--.*?-->\n", "", svg[svg.index("<svg") :], flags=re.DOTALL)

    # Graphviz measures text in the local fonts. Centred text stays put in the reader's fonts.
    svg = re.sub(r'<g id="\w+" class="node box">.*?</g>', _centred, svg, flags=re.DOTALL)

    # Tooltips are added here, since Graphviz does not escape entities in its own.
    def title(match: re.Match[str]) -> str:
        text = tooltips.get(match[1])
        return f"<title>{html.escape(printable(text))}</title>\n" if text else ""

    return re.sub(r"<title>(.*?)</title>\n", title, svg)


def _centred(box: re.Match[str]) -> str:
    """A box's SVG, with each line of text anchored at the middle of its outline."""
    outline = re.search(r'<(?:path|polygon|ellipse) [^>]*? (?:d|points|cx)="([^"]+)"', box[0])
    assert outline
    xs = [float(x) for x in re.findall(r"([-\d.]+),", outline[1]) or [outline[1]]]
    anchor = f'<text xml:space="preserve" text-anchor="middle" x="{(min(xs) + max(xs)) / 2:.2f}"'
    return re.sub(r'<text [^>]*? x="[^"]+"', anchor, box[0])


def to_png(dot: str) -> bytes:
    """Draw a small picture at twice its size for sharpness, and shrink a huge one to the limits."""
    _require_fonts()
    size = re.search(r'width="(\d+)pt" height="(\d+)pt"', _draw(dot, "svg").decode())
    assert size
    width, height = (max(1, int(side)) for side in size.groups())
    sharp = min(2, max(1, (SHARP_PNG_PIXELS / width / height) ** 0.5))
    scale = min(sharp, MAX_PNG_SIDE / max(width, height), (MAX_PNG_PIXELS / width / height) ** 0.5)
    return _draw(dot, "png", dpi=f"{72 * scale:.2f}")


def to_pdf(dot: str) -> bytes:
    _require_fonts()
    return _draw(dot, "pdf")


def _require_fonts() -> None:
    with _graphviz:
        if not _load_fonts():
            raise TopoloomError(
                "This machine has no fonts, so the text of a PNG or a PDF could not be read. "
                "Install some, such as Debian's fonts-liberation, or draw an SVG."
            )


def _draw(dot: str, kind: str, **attributes: str) -> bytes:
    import pygraphviz

    with _graphviz:
        _load_fonts()
        graph = pygraphviz.AGraph(string=dot)
        try:
            graph.graph_attr.update(attributes)
            # A `layout` attribute in the graph takes the place of this program.
            return bytes(graph.draw(format=kind, prog="dot"))
        finally:
            graph.close()


@functools.cache
def _load_fonts() -> bool:
    """Load the fonts, and say whether there are any. Hides the bundled Fontconfig's warnings."""
    import pygraphviz

    probe = pygraphviz.AGraph(string="digraph { M [shape=plain fontsize=720] }")
    with tempfile.TemporaryFile() as captured:
        stderr = os.dup(2)
        os.dup2(captured.fileno(), 2)
        try:
            probe.layout(prog="dot")
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        captured.seek(0)
        for line in captured:
            if not line.startswith(b"Fontconfig"):
                sys.stderr.write(line.decode(errors="replace"))
    # With no font, every letter is a small box, whatever its size.
    return float(probe.get_node("M").attr["width"]) > 3
