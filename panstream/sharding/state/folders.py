"""Where a sharded deployment keeps things. Each shard's folder is laid out like a single one."""

from panstream.config.model import StateConfig
from panstream.state.store import Store

_ROOT = "shards"


class ShardFolders:
    def __init__(self, config: StateConfig) -> None:
        self._config = config
        self.root = config.dir / _ROOT
        self.plans = self.root / "plans"
        self.merger = self.root / "merger"

    def store(self, shard: int) -> Store:
        keys = self._config.key_dir
        folders = {"dir": self.root / str(shard), "key_dir": keys and keys / _ROOT / str(shard)}
        return Store(self._config.model_copy(update=folders))

    def existing(self) -> list[Store]:
        names = [path.name for path in self.root.glob("*")]
        return [self.store(shard) for shard in sorted(map(int, filter(str.isdecimal, names)))]
