"""`panstream schema`."""

import json

from panstream.config.schema.document import config_schema
from panstream.report.release_schema import release_schema


def print_schema(of: str) -> None:
    print(json.dumps(config_schema() if of == "config" else release_schema(), indent=2))
