"""One shard's engine. It leaves to the merger what can be judged only of all shards together."""

import contextlib
from typing import Any

from panstream.clock import DAWN_MS
from panstream.config.budget import BudgetConfig
from panstream.config.values import Span
from panstream.core.plan import Measurement
from panstream.core.samplers import Entropy
from panstream.core.window import ArcsHeldError
from panstream.planning.budget import refusals
from panstream.sharding.windows.opening import ShardOpener, WorkerSettings
from panstream.windows.batch import Needs
from panstream.windows.completeness.gaps import Gap
from panstream.windows.completeness.shortfall import Shortfall
from panstream.windows.engine import Engine


class ShardEngine(Engine):
    opener: ShardOpener

    def __init__(
        self, settings: WorkerSettings, shard: int, *arguments: Any, **options: Any
    ) -> None:
        self._settings, self._shard = settings, shard
        # What the window of each measurement lacked, by its id, until the merger is told.
        self.shortfalls: dict[str, Shortfall] = {}
        super().__init__(*arguments, **options)

    @property
    def needs(self) -> Needs:
        return super().needs | self._settings.needs | Needs(partitioner=self._settings.partitioner)

    def release_due(self, watermark_ms: int) -> list[Measurement]:
        """A shard that leaps past a window's end still owes the others its interim sums."""
        measurements = []
        for window in self.windows:
            last = window.interim_at(watermark_ms)
            if watermark_ms >= window.plan.end_ms and window.sequence < last:
                interims = window.release_interim(last, self._flags(window), self.ledger)
                measurements += self._with_shortfall(interims)
        measurements += super().release_due(watermark_ms)
        self.coverage.gaps = [gap for gap in self.coverage.gaps if not self._is_spent(gap)]
        return measurements

    def reopen_accounts(self) -> None:
        """The plan's readings after the account's last are still unspent."""
        for name, history in self.ledger.queries.items():
            entries = {entry.start_ms: entry for entry in self._settings.plans.page(name).entries}
            for account in list(history.accounts):
                entry = entries.get(account.start_ms)
                with contextlib.suppress(ArcsHeldError, refusals.SkippedError):
                    if plan := entry and self._settings.plans.read(entry):
                        window = self.opener.start_shared(plan)
                        self._timeline(name).insert(window)
                        window.skip_to(account.sequence)
                        continue
                self.ledger.forfeit(name, account.end_ms)

    def _make_opener(self, budget: BudgetConfig | None, entropy: Entropy, **_: bool) -> ShardOpener:
        arguments = (self.queries, budget, self.ledger, self.sizes, entropy)
        return ShardOpener(self._settings, self._shard, self.coverage, *arguments)

    def _is_uncovered(self, window: Span) -> bool:
        """One shard's first event may come late. The merger goes by the first of them all."""
        return False

    def _with_shortfall(self, measurements: list[Measurement]) -> list[Measurement]:
        if measurements:
            shortfall = self._shortfall(measurements[-1]).rough()
            self.shortfalls |= {item.id: shortfall for item in measurements}
        return measurements

    def _is_spent(self, gap: Gap) -> bool:
        """Whether it is about one window alone, which has closed."""
        closed_ms = self.ledger.released_through_ms(gap.query) if gap.query else DAWN_MS
        return gap.until_ms == gap.from_ms + 1 and gap.from_ms < closed_ms
