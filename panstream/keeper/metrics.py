"""The keeper's metrics. They count requests and keys, and none depends on a cell."""

import itertools
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Gauge, disable_created_metrics

KINDS = ("registration", "reading", "contact")
OUTCOMES = ("answered", "refused", "unauthorized", "invalid", "failed")


class Metrics:
    def __init__(self, *, has_certificate: bool) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.version, self.registry = version("panstream"), CollectorRegistry()
        self._gauge("build_info", "Always 1.", "version").labels(self.version).set(1)
        self.ready = self._gauge("ready", "1 while the folder can be written.")
        self.keys = self._gauge("keys", "Registrations that have a private key.")
        self.reading = self._gauge("readings_in_progress", "Readings that are under way or queued.")
        self.reloaded = self._gauge(
            "last_reload_successful", "0 when the token or the certificate could not be read again."
        )
        self.contacted = self._gauge(
            "last_contact_timestamp_seconds",
            "When a daemon was last heard from, or else the start.",
        )
        self.refused = self._gauge(
            "last_refusal_timestamp_seconds", "When a request was last refused, or 0."
        )
        self.certificate_ends = None
        if has_certificate:
            self.certificate_ends = self._gauge(
                "certificate_expiry_timestamp_seconds", "When the TLS certificate expires."
            )
        self.expired = self._counter(
            "keys_expired", "Keys erased because no reading came for them."
        )
        self.requests = self._counter("requests", "Requests by their outcome.", "kind", "outcome")
        for labels in itertools.product(KINDS, OUTCOMES):
            self.requests.labels(*labels)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"panstream_keeper_{name}", text, labels, registry=self.registry)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"panstream_keeper_{name}", text, labels, registry=self.registry)
