"""A sharded worker that kills itself at a chosen step of its first release."""

import os
import signal

from tests.support.forking import Forked

# In the order in which they happen.
STEPS = [
    "between two shards' checkpoints",
    "before the receipts",
    "between two parts",
    "before the standings",
    "before the merger's save",
    "before the plans are retired",
    "after the sink",
]


def plant(step):
    from panstream.daemon.kafka import source
    from panstream.daemon.publish import publisher, sinks
    from panstream.sharding.daemon import reporter
    from panstream.sharding.state import merger_state, plan_book
    from panstream.state import store

    shards, merger = (reporter.Reporter, "measure"), (publisher.Publisher, "submit")
    # What arms the trap, where it lies, and how many calls it lets through.
    trigger, (owner, name), spared = {
        STEPS[0]: (shards, (store.Store, "commit"), 1),
        STEPS[1]: (shards, (source.KafkaCommits, "commit"), 0),
        STEPS[2]: (shards, (reporter, "call"), 1),
        STEPS[3]: (shards, (reporter.reports, "statuses"), 0),
        STEPS[4]: (merger, (merger_state, "save"), 0),
        STEPS[5]: (merger, (plan_book.PlanBook, "retire"), 0),
        STEPS[6]: (merger, (sinks, "print_line"), 0),
    }[step]
    armed, calls, real_trigger, real = [], [], getattr(*trigger), getattr(owner, name)

    def arm(*arguments):
        armed.append(True)
        return real_trigger(*arguments)

    def fatal(*arguments, **options):
        calls.extend(armed[:1])
        if len(calls) <= spared:
            return real(*arguments, **options)
        if step == "after the sink":
            real(*arguments, **options)
        return os.kill(os.getpid(), signal.SIGKILL)

    reporter._AT_ONCE = 1
    setattr(*trigger, arm)
    setattr(owner, name, fatal)


def crashing(step):
    """The command."""
    return Forked(f"from {__name__} import plant; plant({step!r})")
