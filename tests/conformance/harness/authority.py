"""A certificate authority of the test's own."""

import datetime
import ipaddress
import ssl
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def _subject(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _alternative_name(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


class Authority:
    """`file` is its certificate, which every user can read."""

    def __init__(self, parent):
        self.folder = Path(tempfile.mkdtemp(prefix="authority-", dir=parent))
        self.folder.chmod(0o755)
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = _subject(self.folder.name)
        self.file = self.folder / "ca.pem"
        self.file.write_bytes(self._sign(self.name, self.key, x509.BasicConstraints(True, 0), 1))

    def _sign(self, subject, key, extension, days_left):
        now = datetime.datetime.now(datetime.UTC)
        return (
            x509.CertificateBuilder(self.name, subject, key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=2))
            .not_valid_after(now + datetime.timedelta(days=days_left))
            .add_extension(extension, critical=False)
            .sign(self.key, hashes.SHA256())
            .public_bytes(PEM)
        )

    def issue(self, *names, days_left=1):
        """Returns a file with a certificate and its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        extension = x509.SubjectAlternativeName(map(_alternative_name, names))
        private = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        with tempfile.NamedTemporaryFile(suffix=".pem", dir=self.folder, delete=False) as file:
            file.write(self._sign(_subject("fixture"), key, extension, days_left) + private)
        return Path(file.name)

    def server_context(self, *names, days_left=1):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(*names, days_left=days_left))
        return context

    def client_context(self):
        return ssl.create_default_context(cafile=self.file)
