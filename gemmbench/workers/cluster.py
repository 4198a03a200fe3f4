"""Workers on a Ray cluster: each is an ordinary `DeviceWorker` inside an actor that holds one whole GPU."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator
from typing import Any, cast

from gemmbench.core.errors import InputError, NothingMeasuredError, one_line
from gemmbench.workers.pool import NodeLost
from gemmbench.workers.worker import DeviceWorker

_START_SECONDS = 120


class _Actor:
    def __init__(self, device: str, timeout: float) -> None:
        self._worker = DeviceWorker(device, timeout)

    def place(self) -> str:
        import ray

        # Ray shows each actor its card as cuda:0, so the name has the node's own number for it.
        cards = ray.get_gpu_ids()
        return f"{socket.gethostname()}/{f'cuda:{cards[0]}' if cards else 'cpu'}"

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._worker, method)(*arguments)


class _RemoteWorker:
    """Has `DeviceWorker`'s methods, and raises NodeLost when its node has gone."""

    def __init__(self, actor: Any, host: str, place: str) -> None:
        self._actor, self.host, self._place = actor, host, place

    def __getattr__(self, method: str) -> Callable[..., Any]:
        import ray

        def call(*arguments: Any) -> Any:
            try:
                return ray.get(self._actor.call.remote(method, *arguments))
            except ray.exceptions.RayTaskError as error:
                if not isinstance(error.cause, NothingMeasuredError):
                    raise error.cause from None
                raise NodeLost(f"the worker {self._place} was lost: {error.cause}") from None
            except ray.exceptions.RayError as error:
                raise NodeLost(f"the worker {self._place} was lost ({type(error).__name__})") from None

        return call

    def place(self) -> str:
        return self._place


@contextlib.contextmanager
def ray_workers(
    address: str, device: str, timeout: float, warn: Callable[[str], None]
) -> Iterator[list[DeviceWorker]]:
    """A worker for each GPU of a running cluster; with the device cpu or no GPUs, for each node."""
    if device not in ("auto", "all", "cuda", "cpu"):
        raise InputError(f"with --ray, --device is cuda or cpu, not {device!r}: Ray chooses the cards")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
    except ImportError:
        raise InputError(
            "--ray needs Ray: pip install '.[ray]' in gemmbench's folder, on every node"
        ) from None
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            try:
                ray.init(address=address, logging_level="ERROR", log_to_driver=False)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise NothingMeasuredError(
                    f"cannot join the Ray cluster at {address}: {one_line(str(error), 300)}"
                ) from None
            stack.callback(ray.shutdown)
        nodes = [node for node in ray.nodes() if node["Alive"]]
        on_gpus = device == "cuda" or (
            device != "cpu" and any(node["Resources"].get("GPU") for node in nodes)
        )
        starting = {}
        for node in nodes:
            gpus, cpus = (int(node["Resources"].get(kind, 0)) for kind in ("GPU", "CPU"))
            for _ in range(gpus if on_gpus else min(1, cpus)):
                actor = (
                    ray.remote(_Actor)
                    .options(
                        num_gpus=int(on_gpus),
                        num_cpus=0 if on_gpus else cpus,
                        scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
                    )
                    .remote("cuda" if on_gpus else "cpu", timeout)
                )
                stack.callback(ray.kill, actor)
                starting[actor.place.remote()] = (actor, node["NodeID"])
        yield _those_that_start(starting, warn)


def _those_that_start(
    starting: dict[Any, tuple[Any, str]], warn: Callable[[str], None]
) -> list[DeviceWorker]:
    import ray

    ready, _ = (
        ray.wait(list(starting), num_returns=len(starting), timeout=_START_SECONDS) if starting else ([], [])
    )
    workers, cause = [], "its resources are taken" if starting else "the cluster has no such resource"
    for answer, (actor, node) in starting.items():
        try:
            if answer in ready:
                workers.append(cast(DeviceWorker, _RemoteWorker(actor, node, ray.get(answer))))
            else:
                ray.kill(actor)  # or it would take the card as soon as it is free
        except ray.exceptions.RayError as error:
            cause = f"is gemmbench installed on every node? {one_line(str(error), 300)}"
    if not workers:
        raise NothingMeasuredError(f"no Ray worker started: {cause}")
    if len(workers) < len(starting):
        warn(f"only {len(workers)} of {len(starting)} Ray workers started: {cause}")
    return workers
