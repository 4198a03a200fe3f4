"""What a run was measured under, and how two runs differ in that."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# Any other setting counts as changing what a time means, so a new one needs no entry anywhere.
_NOT_TIMING = ("precision", "budget", "timeout", "seed", "peak_tflops")
DISTURBANCES = {"shared": "another process used the GPU", "busy": "the host was busy"}
"""The flags of times that say more about the machine than about the kernel."""

_PROVIDER = "provider "


class Difference(NamedTuple):
    name: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.name}: {self.old or 'none'} \u2192 {self.new or 'none'}"

    def can_affect(self, provider: str) -> bool:
        return not self.name.startswith(_PROVIDER) or self.name in (
            _PROVIDER + provider,
            f"{_PROVIDER}{provider} source",
        )


def on_cpu(manifest: Mapping[str, Any]) -> bool:
    return manifest["device"].get("vendor") == "cpu"


def least_noise(manifest: Mapping[str, Any]) -> float:
    """Like runs differ by at least this fraction, however quiet their own samples are."""
    return 0.05 if on_cpu(manifest) else 0.003


def timer_used(manifest: Mapping[str, Any]) -> str:
    """A CPU has only the eager timer, whichever was asked for."""
    return "eager" if on_cpu(manifest) else manifest["settings"]["timer"]


def method_text(manifest: Mapping[str, Any]) -> str:
    settings = manifest["settings"]
    spaced = ", spaced" if _settings(manifest).get("spacing") else ""
    return f"{timer_used(manifest)} timer, {settings['cache']} cache, {settings['regime']}{spaced}"


def _settings(manifest: Mapping[str, Any]) -> dict[str, str]:
    """One that is `none` is left out, as it is in runs from before there was such a setting.

    Calls that are made from Python are never spaced.
    """
    settings = manifest["settings"] | ({"spacing": "none"} if timer_used(manifest) == "eager" else {})
    return {name: str(value) for name, value in settings.items() if str(value).lower() != "none"}


def timing_of(manifest: Mapping[str, Any]) -> dict[str, str]:
    """Times can be compared only between runs that agree in these."""
    settings = {name: value for name, value in _settings(manifest).items() if name not in _NOT_TIMING}
    return {"device": manifest["device"]["name"], **settings}


def conditions(manifest: Mapping[str, Any]) -> dict[str, str]:
    git = manifest.get("git") or {}
    found = {
        "device": manifest["device"]["name"],
        "card": manifest["device"].get("uuid"),
        "commit": git.get("commit") and str(git["commit"])[:12] + (" with edits" if git.get("dirty") else ""),
        **{name: value for name, value in _settings(manifest).items() if name != "timeout"},
    }
    for name, value in manifest["environment"].items():
        found |= value if isinstance(value, dict) else {name: value}
    for provider in manifest["providers"]:
        found[_PROVIDER + provider["name"]] = provider.get("version") or provider.get("status")
        found[f"{_PROVIDER}{provider['name']} source"] = provider.get("source_sha256")
        found |= {f"library {name}": version for name, version in provider.get("libraries", {}).items()}
    return {name: str(value) for name, value in found.items() if value not in (None, "")}


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[Difference]:
    pairs = (Difference(name, old.get(name, ""), new.get(name, "")) for name in {**old, **new})
    return [pair for pair in pairs if pair.old != pair.new]
