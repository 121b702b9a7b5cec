"""Gets masked windows the public keys and the answers that they wait for."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from panstream.clock import to_text
from panstream.core.keeper.registration import Refusal
from panstream.core.keeper.window import MaskedWindow, Need
from panstream.core.names import query_of
from panstream.daemon.keeper.client import KeeperClient

log = logging.getLogger(__name__)

_CAUSES = {
    Refusal.UNKNOWN: "it does not know the window, so it has lost its folder or is another keeper",
    Refusal.TAKEN: "someone else with its token has taken the window's name",
    Refusal.SPOILT: "someone else with its token has already asked for this reading",
    Refusal.ERASED: "it has erased the window's key",
    Refusal.UNREADABLE: "its key is not the one that the window's pads were sealed to",
}


class Reply(NamedTuple):
    """What the keeper said of one window. No checkpoint may be under way while it is taken."""

    take: Callable[[], None]
    # For the operator, if the keeper refused.
    refusal: str | None


async def run_errands(
    keeper: KeeperClient, windows: Iterable[MaskedWindow], replies: list[Reply]
) -> None:
    """Makes each window's request, and adds to `replies`. Raises KeeperUnavailableError."""
    for window in windows:
        if window.need is Need.REGISTRATION:
            outcome = await keeper.register(window.terms_to_register())
            refusal = outcome if isinstance(outcome, Refusal) else None
            replies.append(Reply(partial(window.note_registered, outcome), _said(window, refusal)))
        elif window.need is Need.ANSWER:
            answer = await keeper.read(window.name, *window.request())
            if not window.fits(answer):
                raise keeper.misunderstood()
            take = partial(window.note_answered, answer)
            replies.append(Reply(take, _said(window, answer.refusal)))


def take_replies(replies: Iterable[Reply]) -> None:
    for reply in replies:
        reply.take()
        if reply.refusal:
            log.warning("%s", reply.refusal)


def _said(window: MaskedWindow, refusal: Refusal | None) -> str | None:
    plan = window.plan
    return refusal and (
        f"the keeper refused query {query_of(plan.query)!r} for its window from "
        f"{to_text(plan.start_ms)}, which is flagged data_loss: {_CAUSES[refusal]}"
    )
