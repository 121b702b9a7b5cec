"""What every page shares: one style, the templates, and a policy that allows nothing else."""

import base64
import hashlib
from pathlib import Path

import jinja2
from markupsafe import Markup

from panstream.report import words
from panstream.report.charts.canvas import SIDE

_PACKAGE = Path(__file__).parents[1]
_STYLE = (_PACKAGE / "report" / "templates" / "page.css").read_text("utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
# The page carries this itself, so a saved copy keeps it. Only a header can forbid framing.
_OWN_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)
CONTENT_SECURITY_POLICY = f"{_OWN_POLICY}; frame-ancestors 'none'"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader([_PACKAGE / "report" / "templates", _PACKAGE]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(words=words, side=SIDE, policy=_OWN_POLICY, style=Markup(_STYLE))
_TEMPLATES.filters["along"] = lambda place: f"{100 * place / SIDE:g}%"


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
