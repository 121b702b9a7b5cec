"""Says why a broker turned a connection down, and which setting to look at."""

import asyncio
import ssl

from aiokafka import errors

from panstream.config.kafka import KafkaConfig
from panstream.daemon.kafka.credentials import CredentialsError

# OpenSSL's X509_V_ERR codes.
_OUT_OF_DATE = {9, 10}
_OTHER_NAME = {62, 64}
# The start of a TLS alert, which a client in plaintext takes for the size of an answer.
_ALERT = 0x1503


def explain(error: BaseException, kafka: KafkaConfig) -> str | None:
    """Names the cause without the broker's own text, or gives None if nothing answered at all."""
    if isinstance(error, CredentialsError):
        return str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return _bad_certificate(error)
    if kafka.tls and isinstance(error, ssl.SSLError | ConnectionResetError):
        return _failed_handshake(error, kafka)
    if isinstance(error, errors.KafkaConnectionError):
        return _closed(error.__cause__, kafka)
    return _failed_login(error, kafka)


def closed_after_connecting(kafka: KafkaConfig) -> str:
    hint = "" if kafka.sasl else "; the port may need SASL (kafka.sasl)"
    return f"the broker closed the connection at the first request{hint}"


def _bad_certificate(error: ssl.SSLCertVerificationError) -> str:
    detail = error.verify_message.rstrip(".")
    if error.verify_code in _OTHER_NAME:
        return f"the broker's certificate is for another host name ({detail})"
    if error.verify_code in _OUT_OF_DATE:
        return f"the broker's certificate is out of date ({detail})"
    return f"the broker's certificate is not trusted ({detail}); check kafka.tls.ca_file"


def _failed_handshake(error: OSError, kafka: KafkaConfig) -> str:
    reason = getattr(error, "reason", None) or ""
    if "ALERT" not in reason:
        return "the TLS handshake broke off; the port may not speak TLS (kafka.tls)"
    alert = reason.partition("ALERT_")[2].lower().replace("_", " ")
    if alert == "protocol version":
        return "the broker offers neither TLS 1.2 nor 1.3"
    if alert == "handshake failure":
        return f"the TLS handshake failed: no cipher is shared, or {_client_certificate(kafka)}"
    return f"{_client_certificate(kafka)} (TLS alert: {alert})"


def _closed(cause: BaseException | None, kafka: KafkaConfig) -> str:
    if kafka.tls:
        # In TLS 1.3 a client hears of its certificate only after the handshake, if at all.
        if isinstance(cause, ssl.SSLError):
            return _failed_handshake(cause, kafka)
        return f"the connection closed after the handshake; perhaps {_client_certificate(kafka)}"
    if isinstance(cause, asyncio.IncompleteReadError) and (cause.expected or 0) >> 16 == _ALERT:
        return "the port speaks TLS, and kafka.tls is not set"
    return "the connection closed at once: the broker is stopping, or needs TLS (kafka.tls)"


def _client_certificate(kafka: KafkaConfig) -> str:
    if kafka.tls and kafka.tls.cert_file:
        return "the broker refuses the client certificate in kafka.tls.cert_file"
    return "the broker requires a client certificate, and kafka.tls.cert_file is not set"


def _failed_login(error: BaseException, kafka: KafkaConfig) -> str | None:
    if kafka.sasl is None:
        return None
    mechanism = kafka.sasl.mechanism
    if isinstance(error, errors.SaslAuthenticationFailed):
        if mechanism == "OAUTHBEARER":
            return "the broker refuses the token: expired, or not meant for it (kafka.sasl)"
        return f"SASL {mechanism} authentication failed: wrong username or password (kafka.sasl)"
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return f"the broker does not offer {mechanism} on this port (kafka.sasl.mechanism)"
    if isinstance(error, errors.IllegalSaslStateError):
        return "the port does not use SASL, and kafka.sasl is set"
    if isinstance(error, ValueError) and mechanism.startswith("SCRAM"):
        return f"the broker's {mechanism} answer does not prove that it knows the password"
    return None
