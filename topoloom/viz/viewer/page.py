"""Pages with their data, script and styles inline, so that the one-file viewer makes no request."""

import base64
import functools
import hashlib
import json
import re
import zlib
from pathlib import Path
from typing import Any

import jinja2

from topoloom.files import read_text
from topoloom.viz import style
from topoloom.viz.scene import Source
from topoloom.viz.viewer.data import MAX_CHILD_PAGES, all_scenes, viewer_data

ASSETS = Path(__file__).with_name("assets")

_IMPORT = re.compile(r'^import \{[^}]*\} from "(.+)";\n', re.MULTILINE)


def viewer_page(source: Source, view: str, **studio: Any) -> str:
    """The page for a source, which opens on `view`. The studio adds its `root` and links."""
    data = viewer_data(source, view, MAX_CHILD_PAGES)
    data |= {"studio": {"root": studio["root"]}} if studio else {}
    # The top page's pictures stay as text, so that the file can be searched.
    children = all_scenes(source, data)
    data["scenes"] = children.pop("")
    scenes = zlib.compress(json.dumps(children).encode())
    return render(
        ASSETS / "viewer.html",
        ASSETS / "file.js",
        ASSETS / "viewer.css",
        title=data["pages"][""]["title"],
        data=data,
        scenes=base64.b64encode(scenes).decode(),
        **studio,
    )


def render(template: Path, module: Path, stylesheet: Path, /, **values: Any) -> str:
    """A template that extends `base.html`, with a module as its one script."""
    script = bundle(module)
    return (
        _templates(template.parent)
        .get_template(template.name)
        .render(
            colours=style.THEMES,
            styles=_asset(ASSETS / "base.css") + _asset(stylesheet),
            script=script,
            # The page's content security policy lets only the script with this hash run.
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **values,
        )
    )


@functools.cache
def bundle(module: Path) -> str:
    """A module after all that it imports, as one script. So no two may declare the same name."""
    parts: dict[Path, str] = {}

    def add(path: Path) -> None:
        if path not in parts:
            for name in _IMPORT.findall(source := _asset(path)):
                add((path.parent / name).resolve())
            parts[path] = re.sub(r"(?m)^export ", "", _IMPORT.sub("", source))

    add(module.resolve())
    return "\n".join(parts.values())


_asset = functools.cache(read_text)


@functools.cache
def _templates(folder: Path) -> jinja2.Environment:
    loader = jinja2.FileSystemLoader([folder, ASSETS])
    environment = jinja2.Environment(loader=loader, autoescape=True, keep_trailing_newline=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
