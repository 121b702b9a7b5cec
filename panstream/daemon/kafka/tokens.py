"""Gets the bearer token for one connection to a broker, under SASL OAUTHBEARER. It blocks."""

import base64
import contextlib
import http.client
import math
import re
import ssl
import threading
import time
import urllib.error
import urllib.request
from urllib.parse import quote_plus, urlencode

import msgspec

from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.credentials import CredentialsError, secret

_TIMEOUT_SECONDS = 5
_MOST_ANSWER_BYTES = 1 << 20


class _TokenAnswer(msgspec.Struct):
    access_token: str
    expires_in: float = 0


def bearer_token(kafka: KafkaConfig) -> str:
    sasl = kafka.sasl
    assert sasl
    if sasl.aws_region:
        return _signed_for_msk(sasl.aws_region)
    if sasl.token_file:
        token = (secret(None, sasl.token_file, "kafka.sasl.token_file") or "").strip()
        if not _is_token(token):
            raise CredentialsError(
                f"{sasl.token_file} is not ASCII text without spaces; leave out the word Bearer "
                "(kafka.sasl.token_file)"
            )
        return token
    return _endpoints.setdefault(_name(kafka), _Endpoint(kafka)).token()


def forget_token(kafka: KafkaConfig) -> None:
    """Drops a token that a broker has refused, so that the next connection gets a new one."""
    _endpoints.pop(_name(kafka), None)


def _name(kafka: KafkaConfig) -> object:
    sasl = kafka.sasl
    return sasl and (sasl.token_url, sasl.client_id, sasl.client_secret, sasl.scope)


def _is_token(text: str) -> bool:
    return bool(re.fullmatch(r"[!-~]+", text))


def _signed_for_msk(region: str) -> str:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise CredentialsError(
            "kafka.sasl.aws_region needs the `msk` extra: in a clone, pip install '.[msk]'"
        ) from None
    try:
        return str(MSKAuthTokenProvider.generate_auth_token(region)[0])
    except Exception as error:  # without credentials, the signer raises an AttributeError
        raise CredentialsError(
            f"found no usable AWS credentials for kafka.sasl.aws_region ({type(error).__name__})"
        ) from None


class _Endpoint:
    """Gets tokens by OAuth 2's client credentials grant, and uses each for half of its life."""

    def __init__(self, kafka: KafkaConfig) -> None:
        assert kafka.sasl
        self._sasl, self._ca_file = kafka.sasl, kafka.tls and kafka.tls.ca_file
        self._turn = threading.Lock()
        self._token = ""
        self._renew_at = self._expires_at = -math.inf

    def token(self) -> str:
        with self._turn:
            if (now := time.time()) >= self._renew_at:
                try:
                    grant = self._ask()
                    self._token = grant.access_token
                    self._renew_at = now + grant.expires_in / 2
                    self._expires_at = now + grant.expires_in
                except CredentialsError:
                    if time.time() >= self._expires_at:
                        raise
            return self._token

    def _ask(self) -> _TokenAnswer:
        sasl = self._sasl
        password = secret(
            sasl.client_secret, sasl.client_secret_file, "kafka.sasl.client_secret_file"
        )
        pair = f"{quote_plus(sasl.client_id or '')}:{quote_plus(password or '')}"
        form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
        request = urllib.request.Request(
            sasl.token_url or "", urlencode(form).encode(), {"Accept": "application/json"}
        )
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}"
        )
        try:
            with urllib.request.urlopen(
                request, timeout=_TIMEOUT_SECONDS, context=self._trust()
            ) as answer:
                body = answer.read(_MOST_ANSWER_BYTES)
            with contextlib.suppress(ValueError, msgspec.DecodeError):
                grant = msgspec.json.decode(body, type=_TokenAnswer, strict=False)
                if _is_token(grant.access_token):
                    return grant
            cause = "its answer holds no access_token"
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = _cause(error)
        raise CredentialsError(
            f"cannot get a token from {sasl.token_url} (kafka.sasl.token_url): {cause}"
        )

    def _trust(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
        if self._ca_file:
            context.load_verify_locations(self._ca_file)
        return context


_endpoints: dict[object, _Endpoint] = {}


def _cause(error: object) -> str:
    """Describes an error without its own text, which may repeat what the server sent."""
    if isinstance(error, urllib.error.HTTPError):
        hint = "; check client_id, client_secret and scope" if error.code in (400, 401, 403) else ""
        return f"it answered {error.code}{hint}"
    if isinstance(error, urllib.error.URLError):
        error = error.reason
    if isinstance(error, TimeoutError):
        return f"no answer within {_TIMEOUT_SECONDS} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    return (isinstance(error, OSError) and error.strerror) or "the connection broke"
