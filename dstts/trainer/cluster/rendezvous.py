"""Connect the ranks at start-up, through torch's key-value store and a plain TCP connection from each to rank 0.

The TCP connection reveals what the process group cannot, because the kernel closes it the moment a rank dies.
"""

import json
import os
import secrets
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from dstts.errors import UserError, first_line, short_list
from dstts.trainer.cluster.placement import Placement

JOIN_SECONDS = 900  # Nodes that are started by hand, or from a cold network disk, come minutes apart.
UNREACHABLE_SECONDS = 60

Message = dict[str, Any]


class Link:
    """Send and receive JSON messages over a TCP connection, one message per line."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # A node that loses power closes nothing.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREACHABLE_SECONDS * 1000)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message) -> None:
        with suppress(OSError):  # `receive` reports a broken connection.
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> Message | None:
        """Return the next message, or None if the other end has gone.

        Nothing beyond that message is read, so that `select` still reports any further one.
        """
        line = b""
        try:
            while not line.endswith(b"\n") and len(line) < 1 << 20:
                if not (ahead := self._socket.recv(4096, socket.MSG_PEEK)):
                    return None
                line += self._socket.recv(ahead.find(b"\n") + 1 or len(ahead))
            message = json.loads(line)
        except (OSError, ValueError):
            return None
        return message if isinstance(message, dict) else None


@dataclass(frozen=True)
class Rendezvous:
    """Hold what a rank has after joining its job: torch's store, its TCP links, and the node name of every rank."""

    store: dist.Store
    links: dict[int, Link]  # The key is the rank at the other end.
    nodes: tuple[str, ...]  # This names the node of each rank.


def join(place: Placement, patience: float = JOIN_SECONDS) -> Rendezvous:
    """Connect this rank to the other ranks of its job, waiting up to `patience` seconds for them to start."""
    if place.on_loopback:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    if place.size == 1:
        return Rendezvous(dist.HashStore(), {}, (place.node_name,))
    try:
        store = _store(place, patience)
        return (
            _accept_ranks(place, store, patience) if place.rank == 0 else _connect_to_rank_zero(place, store, patience)
        )
    except (OSError, dist.DistError) as error:
        raise UserError(
            f"cannot reach rank 0 at {place.address}:{place.port} ({first_line(error)}). Check that its node has "
            "started, that this is its address, and that no firewall stands between the nodes."
        ) from error


def _store(place: Placement, patience: float) -> dist.Store:
    # Under torchrun, the launcher serves the store.
    serves = place.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    store = dist.TCPStore(
        place.listening_address or place.address,
        place.port,
        is_master=serves,
        timeout=timedelta(seconds=patience),
        wait_for_workers=False,
        master_listen_fd=_listen(place, place.port).detach() if serves else None,
        use_libuv=torch.__version__ >= "2.8",  # Before that, only the older server takes a listening socket.
    )
    # torchrun's store outlives the ranks that it restarts.
    return dist.PrefixStore(f"dstts/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def _listen(place: Placement, port: int) -> socket.socket:
    dual_stack = not place.on_loopback and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack else socket.AF_INET
    try:
        return socket.create_server(
            (place.listening_address, port), family=family, dualstack_ipv6=dual_stack, backlog=place.size
        )
    except OSError as error:
        raise UserError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give the launcher another --master_port."
        ) from error


def _accept_ranks(place: Placement, store: dist.Store, patience: float) -> Rendezvous:
    """Accept a TCP connection from every other rank on rank 0, and then send each the list of nodes."""
    token = secrets.token_hex(16)
    deadline = time.monotonic() + patience
    links = {}
    nodes = {0: place.node_name}
    with _listen(place, 0) as listener:
        store.set("host", json.dumps([listener.getsockname()[1], token]))
        listener.settimeout(1)
        while len(nodes) < place.size and time.monotonic() < deadline:
            with suppress(TimeoutError):
                connection, _ = listener.accept()
                connection.settimeout(UNREACHABLE_SECONDS)
                link = Link(connection)
                hello = link.receive()
                if hello and hello.get("token") == token:
                    if hello["rank"] in nodes or hello["size"] != place.size:
                        raise UserError(
                            f"{hello['node']} joined as rank {hello['rank']} of {hello['size']}, which does not fit "
                            f"this job of {place.size}. Give every node the same hostfile and its own --node_rank."
                        )
                    links[hello["rank"]] = link
                    nodes[hello["rank"]] = hello["node"]
    if missing := [str(rank) for rank in range(place.size) if rank not in nodes]:
        raise UserError(f"rank {short_list(missing)} did not join within {patience:.0f} s. See that node's own output.")
    ordered = tuple(nodes[rank] for rank in range(place.size))
    for link in links.values():
        link.send({"nodes": ordered})
    return Rendezvous(store, links, ordered)


def _connect_to_rank_zero(place: Placement, store: dist.Store, patience: float) -> Rendezvous:
    """Connect to rank 0, announce this rank, and wait until all ranks have joined."""
    port, token = json.loads(store.get("host"))
    link = Link(socket.create_connection((place.listening_address or place.address, port), patience))
    link.send({"token": token, "rank": place.rank, "size": place.size, "node": place.node_name})
    if not (welcome := link.receive()):
        raise UserError("rank 0 gave up before all ranks had joined. See its node's output.")
    return Rendezvous(store, {0: link}, tuple(welcome["nodes"]))
