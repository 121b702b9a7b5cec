"""The keeper's command-line settings."""

from pathlib import Path
from typing import NamedTuple

from panstream.config import values
from panstream.config.http import HttpConfig, HttpTlsConfig
from panstream.config.keeper import is_loopback
from panstream.daemon.web.access import Access, Names
from panstream.errors import ConfigError

_OPTIONS = Names("--token-file", "--tls-cert and --tls-key", "--tls-cert", "--tls-key")


class Settings(NamedTuple):
    folder: Path
    http: HttpConfig

    @classmethod
    def of(
        cls, folder: Path, listen: str, token_file: Path, cert: Path | None, key: Path | None
    ) -> "Settings":
        try:
            address = values.address(listen)
        except ValueError as error:
            raise ConfigError(f"--listen: {error}") from None
        if bool(cert) != bool(key):
            raise ConfigError("give both --tls-cert and --tls-key, or neither")
        if not (cert or is_loopback(address.host)):
            raise ConfigError(
                f"--listen: {listen} is not on loopback, so it needs --tls-cert and --tls-key"
            )
        tls = HttpTlsConfig(cert_file=cert, key_file=key) if cert and key else None
        return cls(
            folder,
            HttpConfig.model_construct(listen=address, tls=tls, bearer_token_file=token_file),
        )

    def load_access(self) -> Access:
        """The token and the certificate, as their files have them now."""
        return Access.load(self.http, _OPTIONS)
