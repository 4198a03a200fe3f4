"""Several stations of one kind, working off one queue."""

import collections
import queue
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from gemmbench.errors import GemmbenchError
from gemmbench.runner.station import Station

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_TRIES = 3


class StationLost(GemmbenchError):
    """A station's whole machine has gone. That is no fault of its task, which can be done elsewhere."""


class Crew:
    """Stations are called from threads; results come back to the caller's thread as they finish."""

    def __init__(self, stations: Sequence[Station], warn: Callable[[str], None]) -> None:
        self.stations, self._warn = list(stations), warn
        self._results: queue.SimpleQueue[tuple[Station, Any, Any, BaseException | None]] = queue.SimpleQueue()

    def _begin(self, station: Station, action: Callable[[Station, Any], Any], task: Any) -> None:
        def work() -> None:
            try:
                self._results.put((station, task, action(station, task), None))
            except BaseException as error:
                self._results.put((station, task, None, error))

        threading.Thread(target=work, daemon=True).start()

    def _finish(self) -> tuple[Station, Any, Any, bool]:
        """The next station to finish, its task and result, and whether it is still there."""
        station, task, result, error = self._results.get()
        if isinstance(error, StationLost):
            self.stations.remove(station)
            if not self.stations:
                raise GemmbenchError(
                    f"{error}, and no worker is left. Any finished rows are kept; go on with --resume"
                )
            self._warn(f"{error}; its work is done again elsewhere")
        elif error:
            raise error
        return station, task, result, error is None

    def each(
        self, action: Callable[[Station], Result], stations: Sequence[Station] | None = None
    ) -> dict[Station, Result]:
        """Do the same on every station at once, or on those given."""
        chosen = list(self.stations if stations is None else stations)
        for station in chosen:
            self._begin(station, lambda station, _: action(station), None)
        found = {station: result for station, _, result, alive in (self._finish() for _ in chosen) if alive}
        return {station: found[station] for station in chosen if station in found}

    def home(self, key: object) -> str:
        """The host that compiles for `key`, and so had best measure it."""
        hosts = sorted({station.host for station in self.stations})
        return hosts[zlib.crc32(repr(key).encode()) % len(hosts)]

    def share(
        self,
        tasks: Iterable[Task],
        action: Callable[[Station, Task], Result],
        key: Callable[[Task], object] = lambda _: None,
    ) -> Iterator[tuple[Task, Station, Result]]:
        """Do each task once. A free station takes one whose home is its own host, or else any other."""
        waiting: dict[str, collections.deque[tuple[Task, int]]] = collections.defaultdict(collections.deque)
        for task in tasks:
            waiting[self.home(key(task))].append((task, 1))
        idle, busy = list(reversed(self.stations)), 0
        while any(waiting.values()) or busy:
            while idle and any(waiting.values()):
                station = idle.pop()
                attempt = (waiting[station.host] or max(waiting.values(), key=len)).popleft()
                self._begin(station, lambda station, attempt: action(station, attempt[0]), attempt)
                busy += 1
            station, (task, tries), result, alive = self._finish()
            busy -= 1
            if alive:
                idle.append(station)
                yield task, station, result
            elif tries < _MOST_TRIES:
                waiting[self.home(key(task))].appendleft((task, tries + 1))
            else:
                raise GemmbenchError(f"{_MOST_TRIES} workers were lost on the same problem, so the run stops")
