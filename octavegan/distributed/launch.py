"""Joins the ranks, under torchrun or by starting workers, and notices when one is lost."""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import cast
from unittest.mock import patch

import torch
import torch.distributed as dist

from octavegan.distributed.group import (
    PEER_FAILED,
    SINGLE_PROCESS,
    ProcessGroup,
    TorchProcessGroup,
    peer_failure_as_error,
)
from octavegan.errors import InputError, TrainingError, require_range
from octavegan.utils import console

MAX_PROCESSES = 64
RENDEZVOUS_TIMEOUT = timedelta(minutes=5)
# Rank 0 may decode data for hours while the others wait. The heartbeat is what finds a loss.
COLLECTIVE_TIMEOUT = timedelta(days=7)
HEARTBEAT_SECONDS, HEARTBEAT_TIMEOUT, GRACE_SECONDS = 0.5, timedelta(seconds=30), 10.0
WORKER = "from octavegan.run.worker import main; main({device!r})"
RENDEZVOUS = "OCTAVEGAN_RENDEZVOUS"


@contextmanager
def init_distributed(gpus: int | None, device: str | None) -> Iterator[ProcessGroup]:
    """With `gpus`, this process is rank 0 of that many on this machine. Else torchrun decides."""
    size = int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1
    if gpus is not None:
        require_range("--gpus", gpus, 1, MAX_PROCESSES)
        if size > 1 or (gpus > 1 and dist.is_initialized()):
            raise InputError("The processes have already been started. Drop --gpus.")
        if gpus > 1 and sys.platform == "win32":
            raise InputError("PyTorch cannot join GPUs on Windows. Drop --gpus, or use WSL.")
        if device != "cpu":
            _require_gpus(gpus)
    elif size > 1 and device != "cpu" and torch.cuda.is_available():
        _require_gpus(int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if max(size, gpus or 1) == 1:
        yield SINGLE_PROCESS
        return
    with ExitStack() as stack:
        workers = stack.enter_context(_spawn_workers(gpus, device or "auto")) if gpus else []
        if not dist.is_initialized():
            _rendezvous(workers)
            if gpus:
                stack.callback(_destroy_process_group)
            else:  # torchrun's store allows a script no second rendezvous, so that group stays
                atexit.register(_destroy_process_group)
        yield stack.enter_context(_connected(device != "cpu" and torch.cuda.is_available()))


def _rendezvous(workers: Sequence[subprocess.Popen[bytes]]) -> None:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    path = os.environ.get(RENDEZVOUS)
    store = dist.FileStore(path, size) if path else None  # type: ignore[attr-defined]
    # PyTorch's own wait would notice neither Ctrl-C nor a worker that fails to start.
    arrived = store.add("arrived", 1) if store else size
    while store and workers and arrived < size:
        if any(worker.poll() is not None for worker in workers):
            raise TrainingError("A worker process failed to start. Its message is above.")
        time.sleep(0.05)
        arrived = store.add("arrived", 0)
    with peer_failure_as_error():
        dist.init_process_group("gloo", None, RENDEZVOUS_TIMEOUT, size, rank, store)


def _destroy_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _require_gpus(count: int) -> None:
    if count > (present := torch.cuda.device_count()):
        raise InputError(
            f"{console.counted(count, 'CUDA GPU')} would be needed, and PyTorch finds {present}. "
            "Ask for fewer, or add --device cpu for processes on the CPU."
        )


@contextmanager
def _spawn_workers(size: int, device: str) -> Iterator[list[subprocess.Popen[bytes]]]:
    """They meet through a private file and talk on loopback, so no port is open to the network."""
    threads, loopback = torch.get_num_threads(), "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ExitStack() as stack:
        shared = {
            RENDEZVOUS: str(Path(folder, "store")),
            "WORLD_SIZE": str(size),
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "OMP_NUM_THREADS": str(max(threads // size, 1)),
        }
        stack.enter_context(patch.dict(os.environ, shared | {"RANK": "0", "LOCAL_RANK": "0"}))
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(int(shared["OMP_NUM_THREADS"]))
        workers = []
        for rank in map(str, range(1, size)):
            worker = subprocess.Popen(
                [sys.executable, "-P", "-c", WORKER.format(device=device)],
                env=os.environ
                | {"RANK": rank, "LOCAL_RANK": rank, "PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C reaches rank 0 alone, which stops them all
            )
            stack.callback(worker.wait)
            stack.callback(worker.kill)  # it writes nothing, so nothing is lost
            workers.append(worker)
        yield workers


@contextmanager
def _connected(cuda: bool) -> Iterator[ProcessGroup]:
    if cuda:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    with peer_failure_as_error():
        heartbeat = _group("gloo", HEARTBEAT_TIMEOUT)
        ranks = TorchProcessGroup(
            _group("gloo", COLLECTIVE_TIMEOUT), _group("nccl", COLLECTIVE_TIMEOUT) if cuda else None
        )
    left = threading.Event()
    watchdog = threading.Thread(target=_watch_heartbeat, args=(heartbeat, ranks, left), daemon=True)
    watchdog.start()
    try:
        if cuda:  # NCCL takes its memory on first use, and later there may be none
            ranks.all_reduce_sum(torch.zeros(1, device="cuda"))
        yield ranks
        ranks.all_reduce_max(0)  # nobody leaves while rank 0 is still writing
    finally:
        left.set()
        watchdog.join()
        for group in (heartbeat, ranks.gloo):
            dist.destroy_process_group(group)


def _group(backend: str, timeout: timedelta) -> dist.ProcessGroup:
    return cast(dist.ProcessGroup, dist.new_group(timeout=timeout, backend=backend))


def _watch_heartbeat(
    heartbeat: dist.ProcessGroup, ranks: TorchProcessGroup, left: threading.Event
) -> None:
    """Ends this process if another leaves or falls silent, unless it ends by itself in time.

    A collective can wait for ever on a machine that is gone, and cannot be interrupted.
    """
    anyone_left = torch.zeros(1)
    with suppress(RuntimeError):
        while not anyone_left.item():
            anyone_left.fill_(left.wait(HEARTBEAT_SECONDS))
            dist.all_reduce(anyone_left, dist.ReduceOp.MAX, heartbeat)
    ending = threading.Timer(GRACE_SECONDS, _abandon)
    ending.daemon = True
    ending.start()
    if ranks.nccl:
        ranks.nccl.abort()  # frees a GPU that waits for the lost member
    left.wait()
    ending.cancel()


def _abandon() -> None:
    print(f"Error: {PEER_FAILED}", file=sys.stderr, flush=True)
    os._exit(1)
