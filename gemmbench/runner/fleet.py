"""Open the devices that the user named, and run a job on them, one model of device at a time."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from gemmbench.errors import InputError
from gemmbench.runner.cluster import ray_stations
from gemmbench.runner.crew import Crew
from gemmbench.runner.observer import Observer
from gemmbench.runner.session import Job, Session
from gemmbench.runner.station import Station
from gemmbench.store.destination import Destination
from gemmbench.store.reader import Run


@contextlib.contextmanager
def local_stations(devices: str, timeout: float) -> Iterator[list[Station]]:
    names = [name.strip() for name in devices.split(",")]
    cards = ["cuda:0" if name in ("auto", "all", "cuda") else name for name in names if name != "cpu"]
    if len(set(cards)) < len(cards) or (len(names) > 1 and "all" in names):
        raise InputError(
            f"--device {devices} names a GPU twice; two workers on one card would time each other"
        )
    with contextlib.ExitStack() as stack:

        def start(name: str) -> Station:
            return stack.enter_context(contextlib.closing(Station(name, timeout)))

        stations = [start("auto" if name == "all" else name) for name in names]
        if names == ["all"]:
            stations += [start(f"cuda:{index}") for index in range(1, stations[0].gpu_count())]
        yield stations


def run_job(
    job: Job, destination: Destination, device: str, ray: str | None, each_model: bool, observer: Observer
) -> list[Run]:
    if not each_model:
        destination.check()
    observer.phase("starting", None)
    timeout = job.settings.timeout
    with (
        ray_stations(ray, device, timeout, observer.warn)
        if ray
        else local_stations(device, timeout) as stations
    ):
        models: dict[str, list[Station]] = {}
        slugs = {}
        for station, found in Crew(stations, observer.warn).each(lambda station: station.device()).items():
            models.setdefault(found.name, []).append(station)
            slugs[found.name] = found.slug
        if len(models) > 1 and not each_model:
            raise InputError(
                f"the workers have different devices ({', '.join(models)}), whose times must not be mixed; "
                "choose like ones with --device, or give --each-model to run the whole suite on each"
            )
        homes = {}
        for number, name in enumerate(sorted(models), 1):
            folder = slugs[name] + (f"-{number}" if list(slugs.values()).count(slugs[name]) > 1 else "")
            homes[name] = (
                replace(destination, out=destination.out / folder)
                if each_model and destination.out
                else destination
            )
            homes[name].check()
        return [Session(job, Crew(models[name], observer.warn), observer).run(homes[name]) for name in homes]
