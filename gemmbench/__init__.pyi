from .analysis.comparison import geometric_means as geometric_means
from .api.checking import check as check
from .api.measuring import (
    cases as cases,
    compare as compare,
    providers as providers,
    run as run,
    tune as tune,
)
from .api.nightly import nightly as nightly
from .api.profiling import profile as profile
from .api.reading import (
    accept as accept,
    dashboard as dashboard,
    diff as diff,
    export as export,
    merge as merge,
    totals as totals,
    write_report as write_report,
)
from .core.device import Device as Device
from .core.dtypes import DTYPES as DTYPES, ELEMENTS as ELEMENTS, SCALE_BLOCK as SCALE_BLOCK, cdiv as cdiv
from .core.errors import (
    GemmbenchError as GemmbenchError,
    InputError as InputError,
    NothingMeasuredError as NothingMeasuredError,
)
from .core.groups import GROUP_ALIGNMENT as GROUP_ALIGNMENT, Groups as Groups
from .core.observer import Observer as Observer
from .core.operands import (
    Biased as Biased,
    Experts as Experts,
    Grouped as Grouped,
    Packed as Packed,
    Routed as Routed,
    Scaled as Scaled,
    Sparse as Sparse,
    data_and_scale as data_and_scale,
    map_tensors as map_tensors,
    matrix_and_bias as matrix_and_bias,
    torch_dtype as torch_dtype,
)
from .core.problem import Problem as Problem
from .core.provider import (
    Coefficients as Coefficients,
    Config as Config,
    ConfigTable as ConfigTable,
    Provider as Provider,
    Timing as Timing,
    Unsupported as Unsupported,
    apply_pins as apply_pins,
    reads_only as reads_only,
)
from .core.settings import Settings as Settings
from .core.workspace import Workspace as Workspace
from .importers.formats import import_suite as import_suite
from .store.reader import Run as Run, load_run as load_run
from .suite.load import load_suite as load_suite
from .suite.model import Case as Case, Suite as Suite
from .torch_apply.binding import bind as bind
from .torch_apply.model import apply as apply
