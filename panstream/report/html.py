"""What every page shares: a style, scripts, templates, and a policy that allows nothing else."""

import base64
import hashlib
from pathlib import Path

import jinja2
from markupsafe import Markup

from panstream.report import words
from panstream.report.charts.canvas import SIDE

_PACKAGE = Path(__file__).parents[1]
_STYLE = (_PACKAGE / "report" / "templates" / "page.css").read_text("utf-8")
_SCRIPTS = {
    path.stem: Markup(path.read_text("utf-8"))
    for path in sorted((_PACKAGE / "report" / "scripts").glob("*.js"))
}


def _hashes(*texts: str) -> str:
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in texts)
    return " ".join(f"'sha256-{digest.decode()}'" for digest in digests)


# The page carries this itself, so a saved copy keeps it. Only a header can forbid framing.
_OWN_POLICY = (
    f"default-src 'none'; style-src {_hashes(_STYLE)}; script-src {_hashes(*_SCRIPTS.values())}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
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
_TEMPLATES.globals["scripts"] = _SCRIPTS
_TEMPLATES.filters["along"] = lambda place: f"{100 * place / SIDE:g}%"


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
