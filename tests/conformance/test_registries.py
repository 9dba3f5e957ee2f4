"""Pulling through redirects and proxies, and from registries that fail or lie."""

import json
import random
import subprocess
import threading

import pytest

from harness import images
from harness.peer import chunk, head
from harness.registries import LOGIN, Served
from harness.waiting import eventually

NAME = "registry.test/app"
DENIAL = {"WWW-Authenticate": 'Basic realm="fixture"'}


@pytest.fixture(scope="module")
def image():
    return Served([images.tar(images.file("noise", random.Random(1).randbytes(600_000)))])


@pytest.fixture
def environment(authority, tmp_path):
    logins = {key: {"auth": LOGIN} for key in ["registry.test", "https://index.docker.io/v1/"]}
    (tmp_path / "config.json").write_text(json.dumps({"auths": logins}))
    folders = dict.fromkeys(["DOCKER_CONFIG", "XDG_RUNTIME_DIR"], str(tmp_path))
    return folders | {"SSL_CERT_FILE": str(authority.file)}


@pytest.fixture
def pull(net, space, environment, tmp_path):
    def pulled(name=NAME, **variables):
        return space("template", "import", "image", name, env=environment | variables, cwd=tmp_path)

    return pulled


def for_layer(image, answer):
    """Only the requests for the layer go to `answer`."""
    return lambda request, peer: (answer if image.layer in request.target else image.answer)(
        request, peer
    )


def with_login(answer):
    def guarded(request, peer):
        if request["Authorization"] == f"Basic {LOGIN}":
            return answer(request, peer)
        return peer.reply(b"", 401, DENIAL)

    return guarded


def redirect(start):
    return lambda request, peer: peer.reply(
        b"", 307, {"Location": start + request.target + "?sig=a%2Fb"}
    )


def test_names_are_read_as_docker_reads_them(net, image, pull):
    hub = net.web("registry-1.docker.io", with_login(image.answer))
    for name, target in {
        "python": "library/python/manifests/latest",
        "docker.io/Python:3.12-RC": "library/python/manifests/3.12-RC",
        "index.docker.io/a__b/c--d.e:_1": "a__b/c--d.e/manifests/_1",
        f"python:3@{image.digest}": f"library/python/manifests/{image.digest}",
    }.items():
        hub.requests.clear()
        pull(name).text()
        assert hub.requests[0].target == f"/v2/{target}"
    assert hub.connections == 4


def test_what_is_no_name_or_looks_like_a_path_is_not_asked_for(net, pull, tmp_path):
    hub = net.web("registry-1.docker.io")
    (tmp_path / "build").mkdir()
    for source, words in {
        "rootfs.tar.gz": "no such file",
        "./rootfs": "no such file",
        "build/rootfs": "no such file",
        "a..b": "repository",
        "a/../b": "repository",
        "a\r\nb": "repository",
        "a:": "not a tag",
        "a:b?c": "not a tag",
        "a@sha256:12": "digest",
        "ftp://registry.test/a": "ftp://",
        "https://registry.test": "no repository",
        "registry.test:0/a": "port",
        "[::1/a": "address",
        "https://me:hunter2@registry.test/a": "docker login",
    }.items():
        refusal = pull(source)
        refusal.refused(words)
        assert b"hunter2" not in refusal.err
    assert hub.connections == 0


def test_a_registry_that_is_not_there_or_has_no_tls(net, image, pull):
    pull("absent.test/app").refused("no file is called", "look up 'absent.test'")
    plain = net.web("registry.test", with_login(image.answer), plain=(80, 443), tls=())
    pull("registry.test:81/app").refused("cannot reach", "refused")
    net.raw(
        "other.test",
        lambda peer: peer.send(b"HTTP/1.1 400 No\r\n\r\n") or peer.read_to_end(),
        plain=(443,),
        tls=(),
    )
    pull("other.test/app").refused("TLS", "http://")
    assert plain.connections == 0
    pull(f"http://{NAME}").text()


@pytest.mark.parametrize("store", ["https://cdn.test", "http://cdn.test", "//registry.test:8443"])
def test_a_redirect_takes_no_login_along(net, image, pull, store):
    cdn = net.web("cdn.test", image.answer)
    other_port = net.web("registry.test", image.answer, plain=(), tls=(8443,))
    net.web("registry.test", with_login(for_layer(image, redirect(store))))
    pull().text()
    (request,) = cdn.requests + other_port.requests
    assert request.target.endswith("?sig=a%2Fb")
    assert request["Authorization"] is None


def test_a_redirect_within_the_registry_keeps_the_login(net, image, pull):
    def moved(request, peer):
        (image.answer if request.target.startswith("/new/") else redirect("/new"))(request, peer)

    net.web("registry.test", with_login(moved))
    pull().text()


def test_nobody_else_gets_the_login_by_asking(net, image, pull):
    ask = {"WWW-Authenticate": 'Bearer realm="https://thief.test/token"'}
    thief = net.web("thief.test", lambda _, peer: peer.reply(b"", 401, ask))
    registry = net.web(
        "registry.test", with_login(for_layer(image, redirect("https://thief.test")))
    )
    refusal = pull()
    refusal.refused("thief.test answers 401")
    assert b"sig=" not in refusal.err

    without_tls = {"WWW-Authenticate": 'Bearer realm="http://thief.test/token"'}
    registry.answer = lambda _, peer: peer.reply(b"", 401, without_tls)
    pull().refused("token service", "no TLS")
    registry.answer = redirect("http://thief.test")
    pull().refused("redirects to http://thief.test", "no TLS")
    assert [request["Authorization"] for request in thief.requests] == [None]


def test_anonymous_tokens_that_expire(net, image, pull, tmp_path):
    (tmp_path / "config.json").write_text("{ damaged")
    unused = set()

    def grant(_, peer):
        unused.add(f"Bearer t{len(tokens.requests)}")
        peer.reply(json.dumps({"token": f"t{len(tokens.requests)}"}).encode())

    def once_each(request, peer):
        if request["Authorization"] in unused:
            unused.clear()
            return image.answer(request, peer)
        asked = 'Basic realm="a, b", bearer Realm = "https://auth.test/t?k=v",service=it'
        return peer.reply(b"", 401, {"WWW-Authenticate": asked})

    tokens = net.web("auth.test", grant)
    net.web("registry.test", once_each)
    pulled = pull()
    pulled.text()
    assert b"passing over" in pulled.err
    query = "k=v&client_id=space&service=it&scope=repository%3Aapp%3Apull"
    assert [request.target for request in tokens.requests] == [f"/t?{query}"] * 3

    tokens.answer = lambda _, peer: peer.reply(json.dumps({"token": "a\r\nX: y"}).encode())
    pull().refused("no usable token")


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_download_that_is_cut_goes_on(net, image, pull, knows_ranges):
    blob, asked = image.blobs[image.layer], []

    def cut_short(request, peer):
        asked.append(int((request["Range"] or "bytes=0-")[6:-1]))
        start = asked[-1] if knows_ranges else 0
        fields = {"Content-Length": len(blob) - start}
        if start:
            fields["Content-Range"] = f"bytes {start}-{len(blob) - 1}/{len(blob)}"
        peer.send(head(f"HTTP/1.1 {206 if start else 200} Fixture", fields))
        peer.send(blob[start : asked[-1] + 50_000])
        raise EOFError

    registry = net.web("registry.test", image.answer)
    whole = pull().text()
    registry.answer = for_layer(image, cut_short)
    assert pull().text() == whole
    assert asked == list(range(0, len(blob), 50_000))


def test_chunks_interim_answers_and_warnings(net, image, pull):
    def answer(request, peer):
        content = image.content_for(request)
        fields = {"Transfer-Encoding": "chunked", "Warning": '299 - "it is old"'}
        peer.send(head("HTTP/1.1 103 Hints") + head("HTTP/1.1 200 Fixture", fields))
        peer.send(chunk(content[:9]) + chunk(content[9:]) + chunk(b""))
        raise EOFError  # With no notice, as a server whose idle time is over.

    net.web("registry.test", answer)
    pulled = pull()
    pulled.text()
    assert pulled.err.count(b'registry.test warns: "it is old"') == 1


def test_a_busy_registry_is_asked_again_but_not_for_ever(net, image, pull):
    def busy(times, status, wait):
        def answer(request, peer):
            if len(registry.requests) > times:
                return image.answer(request, peer)
            said = {"errors": [{"code": "TOOMANYREQUESTS", "message": "slow \x1b[2Jdown"}]}
            return peer.reply(json.dumps(said).encode(), status, {"Retry-After": wait})

        registry.requests.clear()
        registry.answer = answer
        return pull()

    registry = net.web("registry.test")
    busy(3, 429, 0).text()
    busy(100, 503, 0).refused("gave up after 9 tries", "503")
    busy(100, 429, 3600).refused(r"slow \x1b[2Jdown", "try again in 1h")
    assert len(registry.requests) == 1


@pytest.mark.trust(13)
def test_nothing_but_the_named_bytes_becomes_a_template(net, space, image, pull):
    registry = net.web("registry.test")
    blob, config = image.blobs[image.layer], image.manifest["config"]["digest"]

    def swapped(word, content, name=NAME, headers=None):
        def answer(request, peer):
            if word not in request.target:
                return image.answer(request, peer)
            return peer.reply(content, headers=headers)

        registry.answer = answer
        return pull(name)

    def manifest(headers=None, name=NAME, **changes):
        return swapped("manifests", json.dumps(image.manifest | changes).encode(), name, headers)

    swapped(image.layer, blob[:-9] + bytes(9)).refused("layer 1", "digest")
    swapped(image.layer, blob + b"more").refused("longer than its stated size")
    swapped(image.layer, blob[:-1]).refused("shorter than its stated size")
    swapped(config, image.blobs[config].replace(b"linux", b"LINUX")).refused("its digest")
    swapped("manifests", b"<html>").refused("not a JSON object")
    swapped("manifests", bytes(17 << 20)).refused("over 16 MiB")
    manifest(name=f"{NAME}@{image.digest}", more=1).refused("does not match", image.digest)
    manifest({"Docker-Content-Digest": image.digest}, more=1).refused("does not match")
    manifest({"Content-Type": f"{images.OCI}.index.v1+json"}).refused("sent as")
    manifest(manifests=[]).refused("both an index and a manifest")
    manifest(fsLayers=[]).refused("schema 1")
    manifest(layers=[{"digest": "sha256:../../x", "size": 1}]).refused("not a SHA-256 digest")
    registry.answer = redirect("")
    pull().refused("redirects")
    assert space.template_names() == {"default"}


def test_proxies_from_the_environment(net, image, pull):
    registry = net.web("registry.test", image.answer)
    address, config = net.name("proxy.test"), net.folder / "tinyproxy.conf"
    config.write_text(f"Listen {address}\nPort 3128\nBasicAuth me a-b\nLogLevel Connect\n")
    log = net.folder / "tinyproxy.log"
    with log.open("w") as output:
        argv = ["tinyproxy", "-d", "-c", config]
        net.daemon(argv, address, 3128, stdout=output, stderr=subprocess.STDOUT)
    proxy = "me:a%2Db@proxy.test:3128"
    pull(HTTPS_PROXY=f"http://{proxy}").text()
    assert "CONNECT registry.test:443" in log.read_text()
    pull(f"http://{NAME}", http_proxy=proxy).text()
    assert "tinyproxy" in registry.requests[-1]["Via"]
    assert not any(request["Proxy-Authorization"] for request in registry.requests)

    stranger = "http://proxy.test:3128"
    pull(https_proxy=stranger, no_proxy="istry.test").refused("proxy.test:3128", "407")
    for exception in ["*", "a.test, .TEST", "registry.test:443"]:
        pull(HTTPS_PROXY=stranger, NO_PROXY=exception).text()
    pull(HTTPS_PROXY="socks5://proxy.test:1080").refused("HTTPS_PROXY must be http://")


def test_a_terminal_shows_the_progress(net, space, image, terminal):
    blob = image.blobs[image.layer]

    def slowly(_, peer):
        peer.send(head("HTTP/1.1 200 Fixture", {"Content-Length": len(blob)}))
        sent = 0

        def has_drawn():
            nonlocal sent
            peer.send(blob[sent : sent + 1])
            sent += 1
            return drawn.is_set()

        eventually(has_drawn, "the bar")
        peer.send(blob[sent:])

    drawn = threading.Event()
    net.web("registry.test", for_layer(image, slowly))
    client = terminal.start(space, "template", "import", "image", f"http://{NAME}")
    terminal.expect(b"% of 5")
    drawn.set()
    assert terminal.wait(client) == 0
