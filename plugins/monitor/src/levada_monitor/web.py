"""What every page is given, and how it is rendered."""

import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from levada.errors import JobError
from levada_engine import Journal
from levada_monitor.advice import retold
from levada_monitor.guard import ROOT
from levada_monitor.jobs.folder import Folder


class Visit(NamedTuple):
    request: Request
    form: Mapping[str, str]
    uploads: Mapping[str, UploadFile]
    journal: Journal
    folder: Folder

    @property
    def is_post(self) -> bool:
        return self.request.method == "POST"

    @property
    def is_hurried(self) -> bool:
        """A browser is opening the page. What takes long is left to the page's script to fetch."""
        is_opening = self.request.headers.get("sec-fetch-mode") == "navigate"
        return is_opening and not (self.is_post or self.asked("wait"))

    def asked(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def number(self, name: str) -> int:
        text = self.asked(name) or "0"
        if not (text.isdecimal() and len(text) < 19):
            raise HTTPException(400, f"`{name}` in the address must be a whole number.")
        return int(text)

    def run(self) -> dict[str, Any]:
        try:
            return dict(self.journal.run(self.request.path_params["run"]))
        except JobError:
            raise HTTPException(404, "There is no such run in the journal.") from None

    def job_file(self) -> Path:
        path = self.folder.path / self.asked("file")
        if path not in self.folder.files():
            raise HTTPException(404, "There is no such job in the folder.")
        return path

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        return page(template, status, short=self.folder.short, asked=self.asked, **values)


def link(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"{ROOT}{path}?{given}" if given else ROOT + path


def see(path: str, **query: object) -> Response:
    return RedirectResponse(link(path, **query), 303)


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _roughly(seconds: float) -> str:
    units = (("days", 86_400), ("h", 3600), ("min", 60))
    unit, size = next((each for each in units if seconds >= 2 * each[1]), ("s", 1))
    return f"{max(seconds, 0) / size:,.0f} {unit}"


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _marked(help: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(help))))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"link": link, "root": ROOT}
_templates.filters |= {
    "count": "{:,}".format,
    "duration": _duration,
    "moment": lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)),
    "roughly": _roughly,
    "age": lambda seconds: _roughly(time.time() - seconds),
    "retold": retold,
    "text": _as_text,
    "marked": _marked,
    "cut": lambda text, most: text if len(text) <= most else f"{text[: most - 1]}…",
}


def page(template: str, status: int = 200, /, **values: Any) -> Response:
    html = _templates.get_template(f"{template}.html").render(values)
    return HTMLResponse(html.encode(errors="replace"), status)  # A file's name may be any bytes.
