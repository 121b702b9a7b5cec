"""`kafka.client`: the clients' settings that are safe to change, by aiokafka's names."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from panstream.config.section import KeyedError, Section

_MOST = 2**31 - 1
_SESSION_TIMEOUT_MS = 10_000  # aiokafka's default

_COUNTING = "panstream sets this itself, so that every event counts exactly once"
_REFUSED = {
    **dict.fromkeys(
        [
            *("enable_auto_commit", "auto_commit_interval_ms", "auto_offset_reset", "check_crcs"),
            *("isolation_level", "partition_assignment_strategy", "group_instance_id"),
        ],
        _COUNTING,
    ),
    **dict.fromkeys(
        ["acks", "enable_idempotence", "transactional_id"],
        "panstream sets this itself, so that no release is lost",
    ),
    "max_poll_records": "records left in the client's buffers would outlive a checkpoint",
    "client_rack": "a replica that lags would look like a silent topic, and close windows early",
    "bootstrap_servers": "use kafka.bootstrap_servers",
    "group_id": "use kafka.group_id",
}

_Positive = Annotated[int, Field(ge=1, le=_MOST)]
_Timeout = Annotated[int, Field(ge=2000, le=_MOST)]


class KafkaClientConfig(Section):
    """The `kafka.client` section. None leaves a setting to the client."""

    client_id: Annotated[str, Field(min_length=1)] = "panstream"
    request_timeout_ms: _Timeout | None = None
    retry_backoff_ms: _Positive | None = None
    connections_max_idle_ms: _Timeout | None = None
    metadata_max_age_ms: _Positive = 10_000

    session_timeout_ms: _Timeout | None = None
    heartbeat_interval_ms: _Positive = 1000
    rebalance_timeout_ms: _Timeout = 30_000
    fetch_min_bytes: _Positive = 1 << 20
    fetch_max_bytes: _Positive = 8 << 20
    max_partition_fetch_bytes: _Positive | None = None
    # Only frequent answers tell a quiet partition from an outage.
    fetch_max_wait_ms: Annotated[int, Field(ge=1, le=1000)] = 500

    compression_type: Literal["gzip", "snappy", "lz4", "zstd"] | None = None
    max_request_size: _Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _none_refused(cls, settings: object) -> object:
        for name in settings if isinstance(settings, dict) else ():
            plain = name.replace(".", "_")
            if plain.startswith(("ssl_", "sasl_", "security_")):
                raise KeyedError(("kafka", "client", name), "use kafka.tls and kafka.sasl")
            if plain in _REFUSED:
                raise KeyedError(("kafka", "client", name), _REFUSED[plain])
        return settings

    @model_validator(mode="after")
    def _heartbeats_keep_the_session(self) -> Self:
        session_ms = self.session_timeout_ms or _SESSION_TIMEOUT_MS
        if self.heartbeat_interval_ms >= session_ms:
            raise KeyedError(
                ("kafka", "client", "heartbeat_interval_ms"),
                f"{self.heartbeat_interval_ms} is not below session_timeout_ms, {session_ms}",
            )
        return self
