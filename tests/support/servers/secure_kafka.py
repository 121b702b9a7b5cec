"""Apache Kafka with a listener for each kind of security, and certificates made on the spot."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from tests.support.servers.apache_kafka import ApacheKafka, Listener
from tests.support.system import free_port

USER, PASSWORD, KEY_PASSWORD = "reader", "s3cret-of-the-reader", "s3cret-of-the-key"
LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
PROPERTIES = """
ssl.keystore.type=PEM
ssl.keystore.location={folder}/broker.pem
ssl.truststore.type=PEM
ssl.truststore.location={folder}/ca.crt
listener.name.mutual.ssl.client.auth=required
listener.name.older.ssl.client.auth=required
listener.name.older.ssl.enabled.protocols=TLSv1.2
listener.name.misnamed.ssl.keystore.location={folder}/misnamed.pem
listener.name.expired.ssl.keystore.location={folder}/expired.pem
listener.name.sasl.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl.plain.sasl.jaas.config={plain}
listener.name.sasl.scram-sha-256.sasl.jaas.config={scram}
listener.name.sasl.scram-sha-512.sasl.jaas.config={scram}
listener.name.clear.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.clear.plain.sasl.jaas.config={plain}
listener.name.clear.scram-sha-512.sasl.jaas.config={scram}
connection.failed.authentication.delay.ms=0
"""
MODULES = "org.apache.kafka.common.security"


def issue(folder, name, issuer=None, host=None, days=1, password=None):
    """Writes NAME.crt, NAME.key, and both as NAME.pem. Without an issuer it is an authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer, signer_name = issuer or (key, subject)
    builder = x509.CertificateBuilder(
        signer_name,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=2),
        now + timedelta(days=days),
    ).add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
    if host:
        builder = builder.add_extension(x509.SubjectAlternativeName([host]), critical=False)
    certificate = builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password.encode())
        if password
        else serialization.NoEncryption(),
    )
    for suffix, content in [("crt", certificate), ("key", private), ("pem", private + certificate)]:
        (folder / f"{name}.{suffix}").write_bytes(content)
    return key, subject


class SecureKafka(ApacheKafka):
    def __init__(self, folder):
        self.folder = folder
        authority = issue(folder, "ca")
        issue(folder, "broker", authority, LOOPBACK)
        issue(folder, "misnamed", authority, x509.DNSName("kafka.invalid"))
        issue(folder, "expired", authority, LOOPBACK, days=-1)
        issue(folder, "client", authority)
        issue(folder, "locked", authority, password=KEY_PASSWORD)
        issue(folder, "stranger", issue(folder, "other-ca"))

        tls = ["TLS", "MUTUAL", "OLDER", "MISNAMED", "EXPIRED"]
        self.listeners = {name: Listener("SSL", free_port()) for name in tls}
        self.listeners |= {
            "SASL": Listener("SASL_SSL", free_port()),
            "CLEAR": Listener("SASL_PLAINTEXT", free_port()),
            "ASTRAY": Listener("SSL", free_port(), self.listeners["MISNAMED"].port),
            # Its clients come back to a port where a test may run a relay.
            "RELAYED": Listener("SSL", free_port(), free_port()),
        }
        properties = PROPERTIES.format(
            folder=folder,
            plain=f'{MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            scram=f"{MODULES}.scram.ScramLoginModule required;",
        )
        users = {USER: PASSWORD}
        super().__init__(folder, listeners=self.listeners, properties=properties, users=users)

    def at(self, listener):
        if listener == "PLAINTEXT":
            return self.address
        return f"127.0.0.1:{self.listeners[listener].port}"
