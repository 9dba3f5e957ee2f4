"""Hosts are network namespaces. Each has a veth to the test's own, which routes between them."""

import ipaddress
import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import network
from harness.network import run_tool

LAN = ipaddress.ip_network("10.9.0.0/16")
ROUTER, DATABASE, BUCKET = (str(LAN[number]) for number in [1, 2, 3])


class Lan:
    """From it, `internet` is within reach too."""

    def __init__(self, internet):
        self.numbers = itertools.count(10)
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # Of tests/isolated's namespace.
        for address in [ROUTER, DATABASE, BUCKET]:
            run_tool("ip", "address", "replace", address, "dev", "lo")
        internet.far(run_tool, "ip", "route", "replace", str(LAN), "via", network.NODE_ADDRESS)

    def add_host(self):
        return Host(next(self.numbers))


class Host:
    def __init__(self, number):
        self.address = str(LAN[number])
        self.link = f"host{number}"
        self.thread = ThreadPoolExecutor(1)
        outer = f"""link add {self.link} type veth peer eth0 netns {self.call(network.unshare)}
            address add {ROUTER} peer {self.address} dev {self.link}
            link set {self.link} up"""
        inner = f"""link set lo up
            address add {self.address} peer {ROUTER} dev eth0
            link set eth0 up
            route add {LAN} via {ROUTER}
            route add {network.PRIVATE} via {ROUTER}
            route add 11.0.0.0/8 via {ROUTER}"""
        run_tool("ip", "-batch", "-", stdin=outer)
        self.call(run_tool, "ip", "-batch", "-", stdin=inner)
        self.is_cut = False

    def call(self, function, *args, **keywords):
        """The sockets and processes that it makes are on this host."""
        return self.thread.submit(function, *args, **keywords).result()

    def cut(self, *addresses):
        """Drops all packets between it and those, or else the whole LAN. The internet stays."""
        others = ", ".join(addresses or [str(LAN)])
        rules = f"""table ip {self.link} {{
            chain sent {{
                type filter hook prerouting priority 0
                iifname {self.link} ip daddr {{ {others} }} drop
            }}
            chain received {{
                type filter hook postrouting priority 0
                oifname {self.link} ip saddr {{ {others} }} drop
            }}
        }}"""
        run_tool("nft", "-f", "-", stdin=rules)
        self.is_cut = True

    def mend(self):
        if self.is_cut:
            run_tool("nft", "delete", "table", "ip", self.link)
        self.is_cut = False

    def close(self):
        self.mend()
        run_tool("ip", "link", "delete", self.link)
        self.thread.shutdown()
