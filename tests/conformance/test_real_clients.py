"""Unmodified clients, with no proxy or certificate settings, against real servers."""

import hashlib
import os
import shutil
import subprocess

import pytest

from harness import git, network, packages
from harness.dialing import allowing

VALUE = "tok_8Fq2Zr5Kx9Wb3Nc7"
NEEDS_BEARER = f'if ($http_authorization != "Bearer {VALUE}") {{ return 401; }}'
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


@pytest.fixture
def needs_password(net):
    """Directives for nginx: the user is ada, and the password is the secret."""
    (net.folder / "users").write_text(f"ada:{{PLAIN}}{VALUE}\n")
    return f"auth_basic fixture; auth_basic_user_file {net.folder}/users;"


def holding(space, host):
    space.set_secret("TOKEN", VALUE, host)
    return space.create("--secret", "TOKEN", "-w", "/work")


JAVA = """
import java.net.*;
import java.net.http.*;
class Get {
  public static void main(String[] args) throws Exception {
    var bearer = "Bearer " + System.getenv("TOKEN");
    var request = HttpRequest.newBuilder(URI.create(args[0])).header("Authorization", bearer);
    var body = HttpResponse.BodyHandlers.ofString();
    var modern = HttpClient.newHttpClient().send(request.build(), body).body();
    var old = new URL(args[0]).openConnection();
    old.setRequestProperty("Authorization", bearer);
    if (modern.equals(new String(old.getInputStream().readAllBytes()))) System.out.print(modern);
  }
}"""
CLIENTS = {
    "curl": 'curl -fsS --compressed --oauth2-bearer "$TOKEN" "$URL"',
    "urllib": """python3 -c 'import os, urllib.request as r
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
print(r.urlopen(r.Request(os.environ["URL"], headers=headers)).read().decode())'""",
    "requests": """python3 -c 'import os, requests
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
print(requests.get(os.environ["URL"], headers=headers).text)'""",
    "node https": """node -e 'const headers = {authorization: `Bearer ${process.env.TOKEN}`}
require("https").get(process.env.URL, {headers}, response => response.pipe(process.stdout))'""",
    "node fetch": """node -e 'const headers = {authorization: `Bearer ${process.env.TOKEN}`}
fetch(process.env.URL, {headers}).then(response => response.text()).then(console.log)'""",
    "java": 'cat >/tmp/Get.java && java -XX:TieredStopAtLevel=1 /tmp/Get.java "$URL"',
}


@pytest.mark.parametrize("client", CLIENTS)
def test_an_api_is_called_with_a_secret_by(net, dev, client):
    answer = 'gzip on; gzip_types *; gzip_min_length 1; return 200 "got $http_authorization";'
    net.nginx({"api.test": NEEDS_BEARER + answer})
    options = ["-e", "URL=https://api.test/v1", "-u", "nobody"]
    result = holding(dev, "api.test").sh(CLIENTS[client], *options, stdin=JAVA.encode())
    assert result.text() == "got Bearer " + "*" * len(VALUE)


def test_curl_uploads_downloads_and_resumes_on_one_connection(net, dev):
    (net.folder / "files").mkdir()
    net.nginx({"files.test": "root files; dav_methods PUT;"})
    data = os.urandom(5 << 20)
    script = """set -e; cd /tmp; cat >sent; head -c 1000 sent >resumed
        curl -fsS -T sent https://files.test/a
        curl -fsS -T - https://files.test/b <sent
        curl -fsS -C - -o resumed https://files.test/a
        curl -fsS -w '%{num_connects} ' -o a https://files.test/a -o b https://files.test/b
        sha256sum a b resumed | cut -c 1-64 | uniq"""
    result = dev.sh(script, "--allow", "files.test", stdin=data)
    assert result.text() == f"1 0 {hashlib.sha256(data).hexdigest()}"


def test_git_clones_and_pushes_with_a_secret_as_its_password(net, dev, needs_password):
    origin = net.folder / "origin"
    origin.mkdir()
    (origin / "file").write_bytes(os.urandom(1 << 20))
    git.commit_all(origin)
    address = net.name("git.test")
    wrapper = ["fcgiwrap", "-s", f"tcp:{address}:9000"]
    net.daemon(wrapper, address, 9000)
    variables = {
        "SCRIPT_FILENAME": "/usr/lib/git-core/git-http-backend",
        "GIT_PROJECT_ROOT": net.folder,
        "GIT_HTTP_EXPORT_ALL": 1,
        "GIT_PROTOCOL": "$http_git_protocol",
        "PATH_INFO": "$uri",
        **{name: f"${name.lower()}" for name in ["QUERY_STRING", "REQUEST_METHOD", "REMOTE_USER"]},
        **{name: f"${name.lower()}" for name in ["CONTENT_TYPE", "CONTENT_LENGTH"]},
    }
    backend = "".join(f"fastcgi_param {name} {value};" for name, value in variables.items())
    net.nginx(
        {"git.test": f"{needs_password} location / {{ {backend} fastcgi_pass {address}:9000; }}"}
    )
    # A push of over a mebibyte is chunked.
    script = """set -e; git clone -q "https://ada:$TOKEN@git.test/origin" .
        head -c 3000000 /dev/urandom >>file
        git -c user.name=n -c user.email=e commit -qam Grow
        git push -q origin HEAD:refs/heads/grown
        git rev-parse HEAD"""
    assert holding(dev, "git.test").sh(script).text() == git.git(origin, "rev-parse", "grown")
    git.git(origin, "fsck")


def test_pip_installs_from_a_private_index(net, dev, needs_password):
    index = packages.python_index(net.folder / "index")
    net.nginx({"index.test": f"{needs_password} root {index}; gzip on; gzip_min_length 1;"})
    # A virtual environment has pip's own copy, with its own list of authorities.
    script = """set -e; wheel=$(echo /usr/share/python-wheels/pip-*.whl)
        python3 -m venv --without-pip env && site=$(echo env/lib/*/site-packages)
        python3 -m zipfile -e "$wheel" "$site"
        env/bin/python -m pip install -q -i "https://ada:$TOKEN@index.test/simple" greeter
        env/bin/python -m greeter"""
    assert holding(dev, "index.test").sh(script).text() == "hello from a wheel"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_apt_installs_from_a_repository(net, dev, scheme):
    net.nginx({"apt.test": f"root {packages.apt_repository(net.folder / 'apt')};"})
    script = f"""set -e; echo 'deb [trusted=yes] {scheme}://apt.test/ ./' >/etc/apt/sources.list
        apt-get -qq update --error-on=any && apt-get -qq install greeter >&2
        cat /opt/greeting"""
    assert dev.sh(script, "--allow", "apt.test").text() == "hello from a deb"


def test_npm_installs_from_a_private_registry(net, dev):
    registry = packages.npm_registry(net.folder / "npm", "https://npm.test")
    net.nginx({"npm.test": f"{NEEDS_BEARER} root {registry}; gzip on; gzip_types *;"})
    script = """set -e; echo '//npm.test/:_authToken=${TOKEN}' >.npmrc
        npm install --no-audit --no-update-notifier --registry https://npm.test greeter >&2
        node -e 'require("greeter")'"""
    assert holding(dev, "npm.test").sh(script).text() == "hello from a tarball"


def test_psql_reaches_postgresql_by_a_tcp_rule(net, dev):
    network.require("initdb")
    data, address = net.folder / "postgresql", net.name("db.test")
    data.mkdir()
    shutil.chown(data, NOBODY["user"])
    initdb = ["initdb", "--no-sync", "--no-locale", "--auth=trust", "--username=ada", data]
    subprocess.check_output(initdb, cwd=data, **NOBODY)
    (data / "pg_hba.conf").write_text(f"hostssl all ada {network.NODE_ADDRESS}/32 trust\n")
    pem = shutil.copy(net.authority.issue("db.test"), data / "server.pem")
    shutil.chown(pem, NOBODY["user"])
    files = [f"--ssl_cert_file={pem}", f"--ssl_key_file={pem}"]
    net.daemon(
        ["postgres", "-D", data, "-h", address, "-k", "", "-Fl", *files], address, 5432, **NOBODY
    )

    script = """cat >/ca.pem; place='host=db.test user=ada dbname=postgres'
        while pg_isready -qd "$place"; test $? = 1; do sleep 0.05; done
        psql -At "$place sslmode=verify-full sslrootcert=/ca.pem" \
            -c 'copy (select generate_series(1, 100000)) to stdout' | tail -n 1"""
    ca = net.authority.file.read_bytes()
    assert dev.sh(script, *allowing("tcp://db.test:5432"), stdin=ca).text() == "100000"
    denied = dev.sh(script, stdin=ca)
    assert denied.out == b""
    assert b"--allow tcp://db.test:5432" in denied.err
