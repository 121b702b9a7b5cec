"""Seals the seeds of pads in a process of its own, which starts for that and then exits.

A copy of the daemon's memory would predict what its own OpenSSL draws next, and with that open
every later seal. A new process seeds its generator from the operating system.
"""

import errno
import subprocess
import sys
from collections.abc import Sequence

from panstream.core.keeper.seals import SEALED_BYTES, SEED_BYTES, Recipient, erase, pieces, seal
from panstream.state import allocator, hygiene

_PATIENCE_SECONDS = 60
# A public key, the hash of its terms and a seed.
_JOB_BYTES = 32 + 32 + SEED_BYTES


def seal_afresh(recipients: Sequence[Recipient], seeds: bytearray) -> list[bytes]:
    """A `Sealer`. It raises OSError if the process cannot be started, or fails."""
    jobs = bytearray(_JOB_BYTES * len(recipients))
    try:
        rows = zip(pieces(jobs, _JOB_BYTES), recipients, pieces(seeds, SEED_BYTES), strict=True)
        for job, recipient, seed in rows:
            job[:32], job[32:64], job[64:] = *recipient, seed
        child = allocator.run_afresh("panstream.state.sealer", jobs, _PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise OSError(errno.ETIMEDOUT, "the process that seals pads did not finish") from None
    finally:
        erase(jobs)
    if child.returncode or len(child.stdout) != SEALED_BYTES * len(recipients):
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        reason = f"the process that seals pads ended with status {child.returncode}: {cause}"
        raise OSError(errno.EIO, reason.removesuffix(": "))
    return list(map(bytes, pieces(child.stdout, SEALED_BYTES)))


def _seal_jobs() -> None:
    hygiene.protect_process()
    job, sealed = bytearray(_JOB_BYTES), []
    with open(sys.stdin.fileno(), "rb", closefd=False) as jobs:
        while jobs.readinto(job):
            seed = job[64:]
            sealed += seal([Recipient(bytes(job[:32]), bytes(job[32:64]))], seed)
            erase(seed)
    erase(job)
    hygiene.wipe_thread()
    sys.stdout.buffer.write(b"".join(sealed))


if __name__ == "__main__":
    _seal_jobs()
