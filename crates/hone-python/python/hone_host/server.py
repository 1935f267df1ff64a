"""The fork server. Importing torch takes seconds, so it is done once, and workers are forked.

The other end is `hone-judge`'s `worker/fork_server.rs`.

This process never imports a task's code, runs a tensor operation or touches CUDA: a fork inherits
neither threads nor a GPU context in working order.
"""

import contextlib
import ctypes
import gc
import importlib
import importlib.metadata
import os
import signal
import sys
import tempfile
import time
import traceback
from typing import NoReturn

from . import bytecode, jit_caches
from .channel import Channel, Json

PR_SET_PDEATHSIG = 1
SYS_LANDLOCK_RESTRICT_SELF = 446
# Each would otherwise cost every worker a second or so.
PRELOADED = ("torch._dynamo", "triton", "triton.language", "triton.compiler")
# It is imported before any task's code, which could otherwise supply a package of that name.
FORMAT_ADAPTERS = "hone_tasks.formats"
VERSIONED = ("triton", "tilelang", "nvidia-cutlass-dsl", "liger-kernel", "flashinfer-python")


def serve() -> None:
    channel = Channel(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        channel.send({"Ok": warm_up()})
    except ImportError as error:
        message = f"{sys.executable} cannot import torch: {error}"
        hint = "run `pip install torch` there, or name another interpreter with `--python`"
        channel.send({"Err": {"blame": "machine", "message": message, "hint": hint}})
        return
    while (request := channel.receive()) is not None:
        if request["do"] == "fork":
            channel.send({"Ok": fork(channel)})
        else:
            channel.send({"Ok": reap(request["pid"], request["seconds"])})


def serve_alone() -> None:
    """Serves as one worker, already confined, in an interpreter that a tool has started."""
    channel = Channel(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    jit_caches.keep_in(os.environ["HOME"])
    with bytecode.kept():
        importlib.import_module("torch")
    importlib.import_module(FORMAT_ADAPTERS)
    importlib.import_module(f"{__package__}.worker").serve(channel)


def warm_up() -> dict[str, str]:
    """Imports all that workers need. Returns the versions of Python and of its packages."""
    # Importing makes many objects and almost no garbage, so collections would only slow it.
    gc.disable()
    with bytecode.kept():
        import torch

        for module in PRELOADED:
            with contextlib.suppress(Exception):
                importlib.import_module(module)
    bytecode.compile_late_imports()
    importlib.import_module(FORMAT_ADAPTERS)
    importlib.import_module(f"{__package__}.worker")
    if not os.environ.get("TRITON_INTERPRET"):
        with contextlib.suppress(Exception):
            # Triton's compiler hashes its own library, once a process, to name its cache entries.
            importlib.import_module("triton.runtime.cache").triton_key()
    versions = {"python": sys.version.split()[0], "torch": str(torch.__version__)}
    for package in VERSIONED:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    # Otherwise each worker's first collection would touch, and so copy, every page that holds one
    # of this process's objects.
    gc.freeze()
    gc.enable()
    return versions


def fork(channel: Channel) -> int:
    connection = channel.take_descriptor()
    pid = os.fork()
    if pid == 0:
        channel.close()
        become_worker(Channel(connection))
    os.close(connection)
    os.setpgid(pid, pid)
    return pid


def reap(pid: int, seconds: float) -> int | None:
    """The worker's raw wait status, if it ends in time."""
    deadline = time.monotonic() + seconds
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return status
        if time.monotonic() >= deadline:
            return None
        time.sleep(0.002)


def become_worker(channel: Channel) -> NoReturn:
    try:
        libc = ctypes.CDLL(None, use_errno=True)
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        settle_in(channel.receive(), channel.take_descriptor())
        if channel.receive()["confined"]:
            ruleset = channel.take_descriptor()
            if libc.syscall(SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0):
                raise OSError(ctypes.get_errno(), "Landlock refused to confine the worker")
            os.close(ruleset)
        importlib.import_module(f"{__package__}.worker").serve(channel)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def settle_in(surroundings: Json, output: int) -> None:
    """Redirects the output, and puts the JIT caches where no other worker can read or write."""
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    own = surroundings["own"]
    os.chdir(own)
    os.environ.update(surroundings["variables"], HOME=own, TMPDIR=own)
    jit_caches.keep_in(own)
    tempfile.tempdir = own
