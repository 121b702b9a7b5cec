"""What the health page would say of a daemon that runs in the test's own process."""

from panstream.daemon.web.health import health
from panstream.daemon.web.shared import read_shared


def health_of(context):
    return health(context.config, context.status, read_shared(context.config, context.history))
