"""Read a library's log, in which calls stand among other text."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from gemmbench.core.errors import InputError
from gemmbench.importers.calls import Call, ImportedCalls, LeftOut
from gemmbench.importers.source import Lines, Source


@dataclass(frozen=True)
class Log:
    recognises: Callable[[str], object]
    records: Callable[[Lines], Lines]
    """From all the lines, the text of each call. It keeps its line's ending."""
    parse: Callable[[str], Call]
    count: Callable[[str], int] = lambda text: 1
    tuner: str = ""
    """The program, if it logs a shape when it tunes it or looks it up, and not whenever it runs."""

    def read(self, source: Source, calls: ImportedCalls) -> None:
        parse = lru_cache(maxsize=4096)(self.parse)
        for number, text in self.records(source.lines()):
            try:
                calls.add(parse(text), self.count(text))
            except LeftOut as reason:
                calls.tally(f"left out: {reason}", self.count(text))
            except (KeyError, ValueError) as error:
                if isinstance(error, InputError) or text.endswith("\n"):
                    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                    raise source.error(number, f"cannot read this call: {cause}") from None
                calls.notes.append(f"left out: line {number}, which was cut short")
        if self.tuner:
            calls.counts = Counter(dict.fromkeys(calls.counts, 1))
            calls.notes.append(
                f"{self.tuner} does not count calls, so the counts are not those of a model step"
            )


def after(mark: re.Pattern[str], lines: Lines) -> Lines:
    """What follows the mark, in each line that has it."""
    return ((number, line[found.end() :]) for number, line in lines if (found := mark.search(line)))
