"""Listening for a roomful of browsers, at addresses that they can open."""

import ipaddress
import logging
import socket
import sys
from typing import Any

import psutil  # type: ignore[import-untyped]
from flask import Flask
from waitress import create_server

from octavegan.errors import InputError

MAX_CONNECTIONS, IDLE_SECONDS = 4096, 10
SPARE_FILES = 100  # for the database and the page


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=_family(host))
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --port or --host."
        ) from None


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def web_server(app: Flask, listener: socket.socket) -> Any:
    """A browser holds up to six connections, so idle ones soon give way to those that wait."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of any short queue
    return create_server(
        app,
        sockets=[listener],
        threads=8,
        connection_limit=_connection_limit(),
        asyncore_use_poll=True,  # select() fails past 1,024 files
        channel_timeout=IDLE_SECONDS,
        cleanup_interval=1,
    )


def _connection_limit() -> int:
    if sys.platform == "win32":
        return 500  # it has only select(), which takes 512 sockets there
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MAX_CONNECTIONS if files < 0 else min(files - SPARE_FILES, MAX_CONNECTIONS)


def urls(address: str, port: int) -> list[str]:
    """For 0.0.0.0 or ::, which no browser can open, those of this machine on its networks."""
    hosts = [address]
    if ipaddress.ip_address(address).is_unspecified:
        hosts = _network_addresses(_family(address)) or ["::1" if ":" in address else "127.0.0.1"]
    return [f"http://{f'[{host}]' if ':' in host else host}:{port}/" for host in hosts]


def _network_addresses(family: socket.AddressFamily) -> list[str]:
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = [
        ipaddress.ip_address(entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in up and entry.family == family
    ]
    return [str(each) for each in found if not (each.is_loopback or each.is_link_local)]
