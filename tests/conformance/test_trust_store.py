"""Every template trusts its node's authority, and no other node's."""

import base64
import hashlib
import json
import shutil
import ssl
import subprocess

import pytest

from harness import images

AUTHORITY, BUNDLE = "/etc/space/ca.pem", "/etc/space/ca-bundle.pem"
SECURITY = "opt/jdk/lib/security"
NO_PASSWORD = [f"-J-Dkeystore.pkcs12.{what}Algorithm=NONE" for what in ("certProtection", "mac")]


def fingerprint(pem):
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).digest().hex(":").upper()


def keytool(store, *args):
    quick = ["-J-XX:TieredStopAtLevel=1", "-J-Xshare:auto", "-storepass", "changeit"]
    return subprocess.check_output(["keytool", *args, "-keystore", store, *quick], text=True)


def test_the_authority_is_there_from_the_start_and_settings_win(space, session):
    authority = session.read(AUTHORITY)
    assert session.sh('cat "$NODE_EXTRA_CA_CERTS"').text() == authority
    for name in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"]:
        bundle = session.sh(f'cat "${name}"', "-u", "nobody").text()
        assert bundle.count(authority) == 1
        assert bundle.count("BEGIN CERTIFICATE") > 1
    assert session.do("diff").text() == ""
    assert session.sh("echo $PIP_CERT", "-e", "PIP_CERT=/mine").text() == "/mine"
    options = ["-e", "SSL_CERT_FILE=/its-own", "own", "-"]
    space("template", "import", *options, stdin=images.busybox()).text()
    assert space.sh("echo $SSL_CERT_FILE", "--template", "own").text() == "/its-own"


def test_chromium_has_a_policy_that_names_it(session):
    policy = session.sh("cat /etc/chromium/policies/managed/*.json", "-u", "nobody").text()
    (trusted,) = json.loads(policy)["CACertificates"]
    assert base64.b64decode(trusted) == ssl.PEM_cert_to_DER_cert(session.read(AUTHORITY))


def test_debian_keeps_it_when_the_owner_adds_a_root(debian, authority):
    in_folder = f"openssl verify -no-CAfile -no-CAstore -CApath /etc/ssl/certs {AUTHORITY}"
    debian.sh(in_folder).text()
    added = authority.file.read_text()
    debian.write(added, "/usr/local/share/ca-certificates/added.crt")
    debian.sh(f"update-ca-certificates && {in_folder}").text()
    bundle = debian.read(BUNDLE)
    assert bundle.count(debian.read(AUTHORITY)) == bundle.count(added.strip()) == 1


def test_an_export_trusts_the_node_that_imports_it_and_not_the_first(space, start_node, tmp_path):
    there = start_node().space
    digests = {
        each("template", "import", "same", "-", stdin=images.busybox()).text()
        for each in (space, there)
    }
    assert len(digests) == 1
    there("template", "import", "only", "-", stdin=images.busybox(images.file("only"))).text()
    source = there.create("--template", "only")
    source.do("export", tmp_path / "file").text()
    moved = space.import_file(tmp_path / "file")
    everything = moved.sh("cat /etc/space/* /etc/ssl/certs/*").text()
    assert space.create().read(AUTHORITY) == moved.read(AUTHORITY)
    assert moved.read(AUTHORITY) in moved.read(BUNDLE)
    assert source.read(AUTHORITY) not in everything


@pytest.mark.skipif(not shutil.which("keytool"), reason="needs Java's keytool")
@pytest.mark.parametrize(
    ("kind", "used"),
    [
        (["-storetype", "JKS"], "cacerts"),
        (["-storetype", "PKCS12", *NO_PASSWORD], "cacerts"),
        (["-storetype", "PKCS12"], "jssecacerts"),
    ],
    ids=["JKS", "PKCS12", "PKCS12 with a password"],
)
def test_java_reads_its_store_with_the_authority_in_it(space, authority, tmp_path, kind, used):
    store = tmp_path / "store"
    keytool(store, "-importcert", "-noprompt", "-file", authority.file, *kind)
    tree = images.busybox(
        images.file("etc/java/roots", store.read_bytes()),
        images.symlink(f"{SECURITY}/cacerts", "/etc/java/roots"),
    )
    space("template", "import", "java", "-", stdin=tree).text()
    space("template", "save", "again", space.create("--template", "java").id).text()
    session = space.create("--template", "again")
    store.write_bytes(session.exec("cat", f"/{SECURITY}/{used}").out)
    listed = keytool(store, "-list")
    assert listed.count("trustedCertEntry") == 2
    assert fingerprint(session.read(AUTHORITY)) in listed
    assert fingerprint(authority.file.read_text()) in listed
