"""A small internet with no uplink: a second network namespace behind a veth, and its names."""

import contextlib
import ctypes
import ipaddress
import shutil
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from . import servers
from .resolver import Resolver
from .waiting import PATIENCE, eventually

CLONE_NEWNET = 0x40000000
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

# SPACE counts the ranges that are set aside for documentation as private, so these are ordinary.
PUBLIC = ipaddress.ip_network("11.1.0.0/16")
PRIVATE = ipaddress.ip_network("10.1.0.0/16")
NODE_ADDRESS, ROUTER = "11.0.0.1", "11.0.0.2"
NODE_ADDRESS_V6, PRIVATE_V6 = "fd11::1", "fd11::2"

RESOLVER_FILES = {
    "/etc/hosts": "127.0.0.1 localhost\n",
    "/etc/resolv.conf": f"nameserver {NODE_ADDRESS}\nsearch .\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}


def run_tool(*argv, stdin=""):
    subprocess.run(argv, input=stdin, text=True, env={"PATH": PATH}, check=True)


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program} on PATH")


def unshare():
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "unshare")
    return threading.get_native_id()


class Internet:
    """Lasts for all the tests. Servers are on its far side, where no address is the node's."""

    def __init__(self, folder):
        assert [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"]
        self.addresses = {}
        self.thread = ThreadPoolExecutor(1)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.thread)
            self._link(self.far(unshare), stack)
            self.resolver = stack.enter_context(contextlib.closing(Resolver(NODE_ADDRESS)))
            for path, text in RESOLVER_FILES.items():
                own = folder / Path(path).name
                own.write_text(text)
                run_tool("mount", "--bind", own, path)
                stack.callback(run_tool, "umount", "--lazy", path)
            self.close = stack.pop_all().close

    def _link(self, far_thread, stack):
        run_tool(
            "ip", "link", "add", "near", "type", "veth", "peer", "far", "netns", str(far_thread)
        )
        stack.callback(run_tool, "ip", "link", "delete", "near")
        far = f"""link set lo up
            link set far up
            address add {ROUTER}/30 dev far
            address add {PRIVATE_V6}/64 dev far nodad
            route add local {PUBLIC} dev lo
            route add local {PRIVATE} dev lo"""
        near = f"""link set near up
            address add {NODE_ADDRESS}/30 dev near
            address add {NODE_ADDRESS_V6}/64 dev near nodad
            route add {PUBLIC} via {ROUTER}
            route add {PRIVATE} via {ROUTER}"""
        self.far(run_tool, "ip", "-batch", "-", stdin=far)
        run_tool("ip", "-batch", "-", stdin=near)

    def far(self, function, *args, **keywords):
        """Calls it on the far side, where the sockets and processes that it makes then are."""
        return self.thread.submit(function, *args, **keywords).result()


def _is_up(link):
    shown = subprocess.check_output(["ip", "link", "show", "dev", link, "up"], env={"PATH": PATH})
    return bool(shown)


class Network:
    """One test's names and servers. A name is private unless `public` is given."""

    def __init__(self, internet, authority, parent):
        self.internet = internet
        self.resolver = internet.resolver
        self.authority = authority
        self.folder = Path(tempfile.mkdtemp(prefix="servers-", dir=parent))
        self.folder.chmod(0o755)
        self.stack = contextlib.ExitStack()
        self.resolver.forget()

    def close(self):
        self.resolver.forget()
        self.stack.close()

    def keep(self, closable):
        return self.stack.enter_context(contextlib.closing(closable))

    def name(self, host, public=False, address=None):
        """Makes a name resolve, and returns its address."""
        if not address:
            known = self.internet.addresses
            address = str((PUBLIC if public else PRIVATE)[known.setdefault(host, len(known) + 1)])
        self.resolver.names[host] = [address]
        return address

    def bind(self, address, port, kind=socket.SOCK_STREAM):
        """A socket on the side that has this address."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        is_near = address in (NODE_ADDRESS, NODE_ADDRESS_V6) or address.startswith("127.")
        make = socket.socket
        bound = self.keep(make(family, kind) if is_near else self.internet.far(make, family, kind))
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind((address, port))
        if kind == socket.SOCK_STREAM:
            bound.listen(1024)
        return bound

    def _listen(self, server, plain, tls, context):
        if tls and not context:
            context = self.authority.server_context(server.host, server.address)
        for port in plain:
            server.listen(self.bind(server.address, port))
        for port in tls:
            server.listen(self.bind(server.address, port), context)
        return self.keep(server)

    def web(self, host, answer=servers.hello, plain=(80,), tls=(443,), context=None, **place):
        """An HTTP and HTTPS server. `place` is as for `name`."""
        server = servers.WebServer(host, self.name(host, **place), answer)
        return self._listen(server, plain, tls, context)

    def raw(self, host, serve=None, plain=(80,), tls=(443,), context=None, **place):
        """A server whose connections are the test's to read and write."""
        server = servers.Server(host, self.name(host, **place), serve)
        return self._listen(server, plain, tls, context)

    def daemon(self, argv, address, port, **popen):
        """Runs a program on the far side until the test ends, and waits for it to listen."""
        require(argv[0])
        popen = {"stdin": subprocess.DEVNULL, "cwd": self.folder, **popen}
        process = self.internet.far(subprocess.Popen, argv, **popen)
        self.stack.callback(process.wait, PATIENCE)
        self.stack.callback(process.terminate)

        def listens():
            assert process.poll() is None, f"{argv[0]} has ended"
            with socket.socket() as probe:
                return probe.connect_ex((address, port)) == 0

        eventually(listens, f"{argv[0]} to listen")
        return process

    def nginx(self, sites, **place):
        """`sites` maps each host to what its `server` block says. All have HTTP and HTTPS."""
        blocks = ""
        for host, directives in sites.items():
            address, pem = self.name(host, **place), self.authority.issue(host)
            blocks += f"""server {{
                listen {address}:80; listen {address}:443 ssl http2;
                ssl_certificate {pem}; ssl_certificate_key {pem};
                {directives}
            }}"""
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        config = self.folder / "nginx.conf"
        config.write_text(f"""daemon off; master_process off; pid nginx.pid; events {{}}
            http {{ access_log access.log; client_max_body_size 0; {folders} {blocks} }}""")
        self.daemon(["nginx", "-p", self.folder, "-e", "stderr", "-c", config], address, 443)
        return self.folder / "access.log"
