"""Forms a Team, under torchrun or by starting helpers, and notices when a member is lost."""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import cast

import torch
import torch.distributed as dist

from octavegan import ui
from octavegan.distributed.team import ALONE, LOST, Connected, Team, reporting_loss
from octavegan.errors import InputError, TrainingError, require_range

MAX_PROCESSES = 64
MEETING = timedelta(minutes=5)
# The leader may decode data for hours while the others wait. The pulse is what finds a loss.
PATIENCE = timedelta(days=7)
BEAT_SECONDS, SILENCE, GRACE_SECONDS = 0.5, timedelta(seconds=30), 10.0
RENDEZVOUS = "OCTAVEGAN_RENDEZVOUS"


@contextmanager
def joined(gpus: int | None, device: str | None) -> Iterator[Team]:
    """With `gpus`, this process leads that many on this machine. Else torchrun decides."""
    size = int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1
    if gpus is not None:
        require_range("--gpus", gpus, 1, MAX_PROCESSES)
        if size > 1 or (gpus > 1 and dist.is_initialized()):
            raise InputError("The processes have already been started. Drop --gpus.")
        if gpus > 1 and sys.platform == "win32":
            raise InputError("PyTorch cannot join GPUs on Windows. Drop --gpus, or use WSL.")
        _require_gpus(gpus * (device != "cpu"))
    elif size > 1 and device != "cpu" and torch.cuda.is_available():
        _require_gpus(int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if max(size, gpus or 1) == 1:
        yield ALONE
        return
    with ExitStack() as stack:
        helpers = stack.enter_context(_helpers(gpus, device or "auto")) if gpus else []
        if not dist.is_initialized():
            _meet(helpers)
            # torchrun's store allows a script no second meeting, so that group stays.
            (stack.callback if gpus else atexit.register)(_leave)
        yield stack.enter_context(_connected(device != "cpu" and torch.cuda.is_available()))


def _meet(helpers: Sequence[subprocess.Popen[bytes]]) -> None:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    path = os.environ.get(RENDEZVOUS)
    store = dist.FileStore(path, size) if path else None  # type: ignore[attr-defined]
    # PyTorch's own wait would notice neither Ctrl-C nor a helper that fails to start.
    arrived = store.add("arrived", 1) if store else size
    while store and helpers and arrived < size:
        if any(helper.poll() is not None for helper in helpers):
            raise TrainingError("A helper process failed to start. Its message is above.")
        time.sleep(0.05)
        arrived = store.add("arrived", 0)
    with reporting_loss():
        dist.init_process_group("gloo", None, MEETING, size, rank, store)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _require_gpus(count: int) -> None:
    if count > (present := torch.cuda.device_count()):
        raise InputError(
            f"{ui.counted(count, 'CUDA GPU')} would be needed, and PyTorch finds {present}. "
            "Ask for fewer, or add --device cpu for processes on the CPU."
        )


@contextmanager
def _helpers(size: int, device: str) -> Iterator[list[subprocess.Popen[bytes]]]:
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
        stack.enter_context(_environment(shared | {"RANK": "0", "LOCAL_RANK": "0"}))
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(int(shared["OMP_NUM_THREADS"]))
        helpers = []
        for rank in map(str, range(1, size)):
            helper = subprocess.Popen(
                [sys.executable, "-P", "-m", "octavegan.follower", device],
                env=os.environ
                | {"RANK": rank, "LOCAL_RANK": rank, "PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C reaches the leader alone, who stops them all
            )
            stack.callback(helper.wait)
            stack.callback(helper.kill)  # it writes nothing, so nothing is lost
            helpers.append(helper)
        yield helpers


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _connected(cuda: bool) -> Iterator[Team]:
    if cuda:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    with reporting_loss():
        pulse = _group("gloo", SILENCE)
        team = Connected(_group("gloo", PATIENCE), _group("nccl", PATIENCE) if cuda else None)
    left = threading.Event()
    beating = threading.Thread(target=_beat, args=(pulse, team, left), daemon=True)
    beating.start()
    try:
        if cuda:  # NCCL takes its memory on first use, and later there may be none
            team.add_up(torch.zeros(1, device="cuda"))
        yield team
        team.largest(0)  # nobody leaves while the leader is still writing
    finally:
        left.set()
        beating.join()
        for group in (pulse, team.gloo):
            dist.destroy_process_group(group)


def _group(backend: str, timeout: timedelta) -> dist.ProcessGroup:
    return cast(dist.ProcessGroup, dist.new_group(timeout=timeout, backend=backend))


def _beat(pulse: dist.ProcessGroup, team: Connected, left: threading.Event) -> None:
    """Ends this process if another leaves or falls silent, unless it ends by itself in time.

    A collective can wait for ever on a machine that is gone, and cannot be interrupted.
    """
    anyone_left = torch.zeros(1)
    with suppress(RuntimeError):
        while not anyone_left.item():
            anyone_left.fill_(left.wait(BEAT_SECONDS))
            dist.all_reduce(anyone_left, dist.ReduceOp.MAX, pulse)
    ending = threading.Timer(GRACE_SECONDS, _abandon)
    ending.daemon = True
    ending.start()
    if team.nccl:
        team.nccl.abort()  # frees a GPU that waits for the lost member
    left.wait()
    ending.cancel()


def _abandon() -> None:
    print(f"Error: {LOST}", file=sys.stderr, flush=True)
    os._exit(1)
