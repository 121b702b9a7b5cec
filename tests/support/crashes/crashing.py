"""Runs the daemon so that it rejoins quickly after a kill, and can kill itself at a chosen step.

python crashing.py [STEP] run CONFIG
"""

import functools
import os
import signal
import sys

from panstream.cli.main import main
from panstream.state import allocator

# In the order of a commit that carries a release.
STEPS = [
    "before the checkpoint",
    "within the checkpoint",
    "before the key",
    "after the key",
    "before Kafka",
    "before the sink",
    "after the sink",
]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def plant(step):
    from panstream.daemon.kafka import source
    from panstream.daemon.publish import publisher, sinks
    from panstream.state import disk, sealing

    releases, calls, real_outbox = [], [], publisher.Publisher.outbox

    def outbox(self):
        result = real_outbox(self)
        releases.extend(result.unsent)
        return result

    owner, name = {
        "before the checkpoint": (sealing, "seal"),
        "within the checkpoint": (disk, "write_all"),
        "before the key": (sealing.Key, "write"),
        "after the key": (disk.Fence, "replace"),
        "before Kafka": (source.Source, "commit"),
        "before the sink": (sinks, "print_line"),
        "after the sink": (sinks, "print_line"),
    }[step]
    real = getattr(owner, name)

    def fatal(*arguments, **options):
        if not releases:
            return real(*arguments, **options)
        calls.append(name)
        if step == "within the checkpoint" and len(calls) < 3:
            return real(*arguments, **options)
        if step == "after the sink":
            real(*arguments, **options)
        return die()

    publisher.Publisher.outbox = outbox
    setattr(owner, name, fatal)


if __name__ == "__main__":
    allocator.restart_with_wiping()
    from panstream.daemon.kafka import connection

    connection.AIOKafkaConsumer = functools.partial(
        connection.AIOKafkaConsumer, session_timeout_ms=2500
    )
    if sys.argv[1] in STEPS:
        plant(sys.argv.pop(1))
    main()
