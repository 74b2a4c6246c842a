"""Network namespaces: a closed one for the whole benchmark, and hosts on a switch. They need root and iproute2."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from processes import call

#: Beside loopback there is a link that leads nowhere, because some peers look for an address that is not local.
CLOSED = """
ip link set lo up
ip link add lan0 type veth peer name lan0-end
ip address add 10.77.0.1/24 dev lan0
ip link set lan0-end up
ip link set lan0 up
exec "$@"
"""
#: Holds the namespace that the command was started in.
OUTER = "BENCH_OUTER_NETWORK"


def is_closed() -> bool:
    return os.environ.get(OUTER) not in [None, os.readlink("/proc/self/ns/net")]


def restart_closed() -> None:
    """Starts this program again in a network that nothing can leave."""
    os.environ[OUTER] = os.readlink("/proc/self/ns/net")
    os.execvp("unshare", ["unshare", "--net", "sh", "-ec", CLOSED, "-", sys.executable, *sys.argv])


class Lan:
    """Hosts in namespaces of their own, each with one link to a switch."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self.addresses = {host: f"10.77.0.{number}" for number, host in enumerate(hosts, 1)}

    def namespace(self, host: str) -> str:
        return f"mr{os.getpid()}-{host}"

    def enter(self, host: str) -> list[str]:
        """What goes before a command to run it on a host."""
        return ["ip", "netns", "exec", self.namespace(host)]

    def run(self, host: str, command: str) -> bytes:
        return call([*self.enter(host), *command.split()])

    def limit(self, megabits: int) -> None:
        """Slows every link, in both directions. The bucket holds at least 2 ms, or the rate would not be reached."""
        bucket = f"tbf rate {megabits}mbit burst {max(64, megabits // 4)}k latency 50ms"
        for host in self.addresses:
            for side, device in [(host, "eth0"), ("switch", f"to-{host}")]:
                self.run(side, f"tc qdisc add dev {device} root {bucket}")

    def sent(self, host: str) -> int:
        return int(self.run(host, "cat /sys/class/net/eth0/statistics/tx_bytes"))


@contextmanager
def switched(hosts: Sequence[str]) -> Iterator[Lan]:
    lan = Lan(hosts)
    with ExitStack() as stack:
        for host in ["switch", *hosts]:
            call(["ip", "netns", "add", lan.namespace(host)])
            stack.callback(call, ["ip", "netns", "delete", lan.namespace(host)])
        lan.run("switch", "ip link add lan up type bridge")
        for host, address in lan.addresses.items():
            far_end = f"peer name eth0 netns {lan.namespace(host)}"
            lan.run("switch", f"ip link add to-{host} up master lan type veth {far_end}")
            lan.run(host, f"ip address add {address}/24 dev eth0")
            lan.run(host, "ip link set eth0 up")
            lan.run(host, "ip link set lo up")
        yield lan
