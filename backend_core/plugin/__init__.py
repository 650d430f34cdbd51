"""Everything that a backend needs beyond `backend_core` and `backend_core.layers`."""

from ..cache.digests import digest
from ..cache.files import cache_folder, write_atomically
from ..cache.programs import ProgramCache
from ..frontend.imported import Node
from ..graph.layers.fixed_point import FixedPoint, Multiplier
from ..memory.handles import HOST, TensorHandle, TensorHandleFactory
from ..memory.manager import Allocator
from ..memory.planning import MemoryPlan, MemoryRequest
from ..memory.storage import Storage
from ..memory.stream import DeviceTime, Stream
from .declarations import API_VERSION, BackendInfo, Capabilities, Instance, Option, Support
from .instruments import Instrument
from .marker import hookimpl
from .operators import FileOperator
from .precision import Precision
from .requantization import Requantization
from .run_sizes import RunSizes
from .table import WorkloadTable
from .tuning import TuningResult
from .views import OptimizationViews
from .workload import Buffers, Step, Workload

__all__ = [
    "API_VERSION",
    "HOST",
    "Allocator",
    "BackendInfo",
    "Buffers",
    "Capabilities",
    "DeviceTime",
    "FileOperator",
    "FixedPoint",
    "Instance",
    "Instrument",
    "MemoryPlan",
    "MemoryRequest",
    "Multiplier",
    "Node",
    "OptimizationViews",
    "Option",
    "Precision",
    "ProgramCache",
    "Requantization",
    "RunSizes",
    "Step",
    "Storage",
    "Stream",
    "Support",
    "TensorHandle",
    "TensorHandleFactory",
    "TuningResult",
    "Workload",
    "WorkloadTable",
    "cache_folder",
    "digest",
    "hookimpl",
    "write_atomically",
]
