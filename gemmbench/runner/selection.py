"""Which providers run which problems, and under what names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gemmbench.core.errors import InputError, unknown
from gemmbench.core.provider import format_config
from gemmbench.plugins.specs import Entry, Plugin, ProviderInfo, ProviderLike, installed, resolve
from gemmbench.suite.model import Case, Suite


class Selection:
    """The user's choice of providers, where there is one, replaces the suite's."""

    def __init__(
        self, suite: Suite, providers: str | Sequence[ProviderLike] | None, remote: bool = False
    ) -> None:
        self._suite, self._chosen = suite, providers is not None
        self._infos: list[ProviderInfo] = []
        self._installed = installed()
        self._default = [name for name, plugin in self._installed.items() if not plugin.on_request]
        if providers is not None:
            self.plugins = [plugin.bundled() if remote else plugin for plugin in resolve(providers)]
            return
        # A suite is data: it may name installed providers, never a file or module to run.
        names = dict.fromkeys(
            name.lower() for case in suite.cases for name in case.providers or self._default
        )
        known = {name.lower(): plugin for name, plugin in self._installed.items()}
        for name in names:
            if name not in known:
                hint = "; a provider file can only be given with --providers"
                raise InputError(f"suite {suite.name}: {unknown('provider', name, known)}{hint}")
        if not names:
            raise InputError("no provider is installed; install gemmbench with pip, which registers its own")
        self.plugins = [known[name] for name in names]

    @property
    def distinct(self) -> list[Plugin]:
        return list(dict.fromkeys(self.plugins))

    def identify(self, reports: Iterable[Mapping[Plugin, ProviderInfo]]) -> None:
        """Take in what each worker found of the providers. One entered twice becomes `name` and `name#2`."""
        found, *others = reports
        for plugin, info in (pair for report in others for pair in report.items()):
            if info != found[plugin]:
                ours, theirs = (i.reason or f"{i.version} {i.source_sha256}" for i in (found[plugin], info))
                raise InputError(f"{info.name} differs between the workers: {ours}; but also: {theirs}")
        self._infos = []
        for plugin in self.plugins:
            name, number = found[plugin].name, 1
            while name in self.names:
                number += 1
                name = f"{found[plugin].name}#{number}"
            self._infos.append(replace(found[plugin], name=name))
        known = [name.lower() for name in dict.fromkeys([*self.names, *self._installed])]
        for name in {name for case in self._suite.cases for name in case.configs}:
            if name.lower() not in known:
                raise InputError(f"pinned configs for an {unknown('provider', name, known)}")

    @property
    def names(self) -> list[str]:
        return [info.name for info in self._infos]

    def entries(self, case: Case) -> list[Entry]:
        wanted = [name.lower() for name in (self._default if case.providers is None else case.providers)]
        pinned = {name.lower(): configs for name, configs in case.configs.items()}
        return [
            Entry(case.problem, plugin, pins, info=info)
            for plugin, info in zip(self.plugins, self._infos, strict=True)
            if self._chosen or info.name.lower() in wanted
            for pins in {format_config(pins): pins for pins in pinned.get(info.name.lower(), [{}])}.values()
        ]

    def to_manifest(self) -> list[dict[str, Any]]:
        return [
            {**vars(info), "spec": plugin.spec}
            for plugin, info in zip(self.plugins, self._infos, strict=True)
        ]
