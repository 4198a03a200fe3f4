"""The tiled kernel takes only the common arguments."""

from gemmbench_providers.tilelang.kernels.tiled.kernel import tiled
from gemmbench_providers.tilelang.launch import TileLangLauncher


class Launcher(TileLangLauncher):
    program = staticmethod(tiled)
