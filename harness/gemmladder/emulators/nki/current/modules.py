"""The contents of each module under `nki`."""

from types import ModuleType
from typing import Any

from . import compiler, constants, functions, grids, kernels, language
from .errors import CompileError
from .isa import control, cores, elementwise, products, reductions, selection, transfers
from .tensors import NkiTensor
from .tracing import Handle

VERSION = "0.8.0"
# Documented, and not emulated.
MISSING = {
    "nki": ["multi_rank_execute", "multi_rank_simulate"],
    "nki.language": ["dropout", "rand", "random_seed"],
    "nki.isa": ["dropout", "rand_get_state", "rand_set_state", "rng", "set_rng_seed"],
    "nki.collectives": [
        "ReplicaGroup", "all_gather", "all_gather_v", "all_reduce", "all_to_all", "all_to_all_v",
        "collective_permute", "collective_permute_implicit",
        "collective_permute_implicit_current_processing_rank_id",
        "collective_permute_implicit_reduce", "rank_id", "reduce_scatter",
    ],
}  # fmt: skip
_TRN3_ONLY = ("activate2", "exponential", "nc_matmul_mx", "quantize_mx", "rand2")
_ENUMERATIONS = (
    "dge_mode", "dma_engine", "engine", "matmul_perf_mode", "nc_version", "oob_mode", "reduce_cmd",
)  # fmt: skip


def _exports(*modules: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def modules() -> dict[str, dict[str, Any]]:
    enumerations = {name: getattr(constants, name) for name in _ENUMERATIONS}
    engines = ("tensor", "vector", "scalar", "gpsimd", "unknown")
    return {
        "nki": {
            **_exports(kernels),
            "__version__": VERSION,
            "MultiRankExecutionError": RuntimeError,
        },
        "nki.language": {**_exports(language, grids), **language.CONSTANTS, **functions.FUNCTIONS},
        "nki.isa": {
            **_exports(control, cores, elementwise, products, reductions, selection, transfers),
            **enumerations,
            **{f"{name}_engine": constants.engine[name] for name in engines},
            **{name: functions.trn3_only(name) for name in _TRN3_ONLY},
            "NkiInstruction": Handle,
            "NkiValidationError": CompileError,
        },
        "nki.isa.constants": enumerations,
        "nki.lnc": {
            "core_barrier": cores.core_barrier,
            "sendrecv": cores.lnc_sendrecv,
            "sendrecv_compute": cores.sendrecv_compute,
        },
        "nki.compiler": _exports(compiler),
        "nki.collectives": {},
        "nki.dtype": constants.DTYPES,
        "nki.typing": {"tensor": NkiTensor, "mutable_tensor": NkiTensor},
    }
