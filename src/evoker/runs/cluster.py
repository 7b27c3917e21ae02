"""Spreading a work's latents over Ray workers."""

import logging
import math
import os
import socket
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import torch

from evoker import progress
from evoker.errors import EvokerError, first_line
from evoker.results import R
from evoker.runs.work import Work

try:
    import ray
except ImportError:
    raise EvokerError("Workers need Ray: install Evoker with its `ray` extra, or run `pip install ray`.") from None

from evoker.runs.worker import Parcel, Worker

_LOSSES = 3  # for each worker asked for, since the last result: past that, the fault is not by chance
log = logging.getLogger("evoker")


def on_ray(work: Work[R], todo: Sequence[int], workers: int | None, address: str | None) -> Iterator[R]:
    """By default a cluster gets a worker for each GPU, or else for each machine."""
    parcel, is_on_gpu = Parcel.pack(work), work.sources[0].model.device.type == "cuda"
    with _session(address, workers or 1):
        gpus = int(ray.cluster_resources().get("GPU", 0)) if is_on_gpu or address else 0
        cores = [int(n["Resources"]["CPU"]) for n in ray.nodes() if n["Alive"] and "CPU" in n["Resources"]] or [1]
        count = min(workers or gpus or len(cores), len(todo))
        cpus = max(1, min(cores) // math.ceil(count / len(cores)))
        threads = cpus if address else max(1, torch.get_num_threads() // count)
        needs = {"num_gpus": 1 / math.ceil(count / gpus)} if gpus else {"num_cpus": cpus}
        actor, stored = ray.remote(**needs)(Worker), ray.put(parcel)
        size = min(work.chunk(gpus > 0), math.ceil(len(todo) / count))
        chunks = [todo[i : i + size] for i in range(0, len(todo), size)]
        yield from _share(lambda: actor.remote(stored, "cuda" if gpus else "cpu", threads), count, chunks)


def _share(start: Callable[[], Any], count: int, chunks: list[Sequence[int]]) -> Iterator[Any]:
    """A worker gets a chunk only once it has answered, so one that finds no room in the cluster holds up nothing."""
    waiting, done, losses = deque(chunks), 0, 0
    idle: list[Any] = []
    running: dict[Any, tuple[Any, Sequence[int]]] = {}

    def assign(worker: Any, chunk: Sequence[int]) -> None:
        running[worker.compute.remote(chunk)] = worker, chunk

    for _ in range(count):
        assign(start(), [])
    while done < len(chunks):
        progress.report(f"Running on {count} workers", done, len(chunks))
        while idle and waiting:
            assign(idle.pop(), waiting.popleft())
        (reply,), _ = ray.wait(list(running))
        worker, chunk = running.pop(reply)
        if isinstance(results := _outcome(reply), list):
            idle.append(worker)
            done, losses = (done + 1, 0) if chunk else (done, losses)
            yield from results
        elif (losses := losses + 1) <= _LOSSES * count:
            log.warning("A worker was lost; starting another, and running its latents again.")
            ray.kill(worker)
            waiting.extendleft([chunk] if chunk else [])
            assign(start(), [])
        else:
            raise EvokerError(f"Workers keep being lost: {first_line(results)} Finished results are kept.")
    progress.report(f"Running on {count} workers", done, len(chunks))


def _outcome(reply: Any) -> list[Any] | Exception:
    """A chunk's results, or why its worker was lost."""
    try:
        results = ray.get(reply)
    except ray.exceptions.RayTaskError:
        raise  # from the user's own method or objective, whose traceback they need
    except ray.exceptions.RayError as error:
        return error
    if isinstance(results, EvokerError):
        raise results
    return results


@contextmanager
def _session(address: str | None, workers: int) -> Iterator[None]:
    """A Ray that the caller has started is used, and left running."""
    if ray.is_initialized():
        yield
        return
    try:
        with patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"):
            _join(address) if address else start_local(max(workers, os.cpu_count() or 1))
        yield
    finally:
        ray.shutdown()


def _join(address: str) -> None:
    try:
        if ":" in address:  # Ray itself would keep trying for many minutes
            place = urlsplit(f"//{address.rpartition('//')[2]}")
            socket.create_connection((place.hostname, place.port or 0), timeout=10).close()
        elif address != "auto":
            raise ValueError("an address is HOST:PORT, ray://HOST:PORT or auto.")
        ray.init(address, logging_level="error", log_to_driver=False)
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        raise EvokerError(f"Cannot join the Ray cluster at {address}: {first_line(error)}") from None


def start_local(cpus: int) -> Any:
    """On loopback only, and without Ray's API server.

    With no dashboard, that server is there for usage reports alone, and it asks cloud metadata addresses
    about the machine even when reports are off.
    """
    with (
        patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        return ray.init("local", num_cpus=cpus, include_dashboard=False, logging_level="error", log_to_driver=False)
