"""Reads what has been spent from a state folder, whether or not a daemon is using it."""

from panstream.config.model import Config
from panstream.core.ledger import Ledger
from panstream.errors import ConfigError, PanstreamError
from panstream.planning.budget.spent import Spent, spent_of
from panstream.sharding.state.plan_book import PlanBook, ShardFolders
from panstream.state.sealing import DamagedError
from panstream.state.store import Store


def read_spent(config: Config) -> Spent:
    if config.state is None:
        raise ConfigError("state: the ledger is in `state.dir`, and this config has none")
    folders, ledger = ShardFolders(config.state), Ledger()
    try:
        if index := PlanBook(folders.plans).load():
            ledger.absorb(index.shared_ledger)
        for store in (Store(config.state), *folders.existing()):
            if receipt := store.load_receipt():
                ledger.absorb(receipt.known_ledger)
    except DamagedError as error:
        raise PanstreamError(str(error)) from None
    return spent_of(ledger, config.budget, [query.name for query in config.queries])
