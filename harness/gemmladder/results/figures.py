"""The figures that explain a result. Records carry them, so fields may only be added."""

from typing import ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field


class Model(BaseModel):
    # Before 2.10, pydantic warns of any field that starts with `model_`.
    model_config = ConfigDict(allow_inf_nan=False, protected_namespaces=())


class HotLoop(Model):
    """The innermost loop in which a kernel spends most time, with counts for one pass."""

    share: float  # of the running time, measured; all else is counted
    vector_bits: int  # 0 for scalar arithmetic
    lanes: int
    precision: str
    fmas: int
    multiplies: int
    adds: int
    gathers: int
    spills: int
    loads: int  # of floats or vectors of them, like the stores
    stores: int
    instructions: list[str]


class Sampling(Model):
    """Where one thread of a CPU kernel was found, at the ticks of a timer."""

    samples: int
    host_vector_bits: int
    hot_loop: HotLoop | None
    time_by_place: dict[str, float]


class LineSamples(Model):
    """How many of a CPU profile's samples fell on one line of the kernel's source."""

    file: str
    line: int
    samples: int


class Roofline(Model):
    intensity: float  # flops for each byte that crosses the memory bus
    bandwidth_gb_s: float
    peak_gflops: float
    bound: Literal["compute", "memory"]
    attainable_gflops: float
    share: float

    @classmethod
    def of(cls, intensity: float, gflops: float, peak: float, bandwidth: float) -> "Roofline":
        attainable = min(peak, intensity * bandwidth)
        return cls(
            intensity=intensity,
            bandwidth_gb_s=bandwidth,
            peak_gflops=peak,
            bound="compute" if attainable == peak else "memory",
            attainable_gflops=attainable,
            share=gflops / attainable if attainable else 0,
        )


class Bound(Model):
    """Something that a modelled GPU time is spent on."""

    name: str
    seconds_without: float  # if it cost nothing, and all else stayed
    busy: float | None  # the share of the time for which it works, if it is a unit


class Span(NamedTuple):
    engine: str
    start_us: float
    duration_us: float
    label: str


class Timeline(Model):
    busy: dict[str, list[int]]  # each engine's percentage, in equal parts of the run
    zoom_us: tuple[float, float]
    spans: list[Span]  # the instructions within `zoom_us`


class LineTime(Model):
    """For how long one line of an NKI kernel keeps one engine busy."""

    file: str
    line: int
    engine: str
    busy_us: float


class Layer(Model):
    """One NKI kernel on one NeuronCore. Shares run from 0 to 1."""

    source: Literal["modelled", "measured"]  # of its times; beside modelled times, sums are counted
    chip: str
    cores: int = 1  # of two, the times are the slower one's and the sums are of both
    latency_us: float  # the 99th percentile, where it is measured
    percentiles_us: dict[str, float] = {}  # only where measured
    model_error: float | None = None  # the half-width of its interval, as a share of the latency
    interval_us: tuple[float, float] | None = None  # meant to hold nine in ten measured times
    doubts: list[str] = []  # what widens that interval
    duration_us: float
    mfu: float
    hfu: float
    model_flops: int
    hardware_flops: int
    instructions: int | None  # these are None where neuron-profile leaves them out
    tensor_instructions: int | None
    tensor_active_us: float | None
    utilisation: dict[str, float]
    hbm_read_bytes: int
    hbm_write_bytes: int
    kept_bytes: int = 0  # of the reads, those that the compiler is modelled to leave out
    spill_bytes: int | None = 0
    peak_sbuf_bytes: int | None = None
    peak_psum_bytes: int | None = None
    roofline: Roofline
    findings: list[str] = []
    timeline: Timeline | None = None
    lines: list[LineTime] = []


class Counts(Model):
    """What the GPU emulator counted, in PTX. "Fewest" is what the same bytes could have cost."""

    instructions: int = 0  # for each thread
    warp_instructions: int = 0
    fmas: int = 0
    tensor_instructions: int = 0
    async_copies: int = 0
    barriers: int = 0
    global_load_requests: int = 0
    global_load_sectors: int = 0
    global_load_fewest: int = 0
    global_store_requests: int = 0
    global_store_sectors: int = 0
    global_store_fewest: int = 0
    shared_load_requests: int = 0
    shared_load_wavefronts: int = 0
    shared_load_fewest: int = 0
    shared_store_requests: int = 0
    shared_store_wavefronts: int = 0
    shared_store_fewest: int = 0

    @property
    def sectors(self) -> int:
        return self.global_load_sectors + self.global_store_sectors

    @property
    def fewest_sectors(self) -> int:
        return self.global_load_fewest + self.global_store_fewest

    @property
    def wavefronts(self) -> int:
        return self.shared_load_wavefronts + self.shared_store_wavefronts

    @property
    def conflicts(self) -> int:
        return self.wavefronts - self.shared_load_fewest - self.shared_store_fewest


class LineCounts(Counts):
    file: str
    line: int
    source: str


class WarpRequest(Model):
    """One warp's load or store."""

    WORD: ClassVar = 4  # the bytes of a bank

    file: str
    line: int
    memory: Literal["global", "shared"]
    writes: bool
    size: int = Field(ge=1, le=32)  # the bytes for each lane
    offsets: list[int | None] = Field(max_length=32)  # each lane's, within its array
    cost: int  # in sectors, or in wavefronts
    least: int  # that the same bytes could cost
    lanes_together: int = Field(ge=1)  # shared memory serves a wide request in such parts
    is_matrix: bool = False  # of ldmatrix, in which each lane names one row

    @property
    def is_global(self) -> bool:
        return self.memory == "global"


class WrongPlaces(Model):
    """A map of a matrix that is an output, or a part of one."""

    STATES: ClassVar = ("right", "wrong: still zero", "wrong value", "NaN or infinity")

    title: str
    axes: tuple[str, str]
    shape: tuple[int, int]
    cells: list[list[int]]  # each is a place in STATES: the last, of the elements that it covers
    tile: tuple[int | None, int | None]  # the rows and columns that the pattern suggests


class Resources(Model):
    """One launch, and what the compiler gave its kernel."""

    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    registers: int
    spill_bytes: int
    shared_bytes: int
    occupancy: float  # the share of a multiprocessor's warps that can be resident
    limited_by: str


class Counters(Model):
    arch: str
    shape: dict[str, int]
    total: Counts
    work: int  # the M x N x K FMAs that a product needs, or another operation's elements
    unit: str = "FMA"
    instructions_per_fma: float  # for each of those
    coalescing: float
    bank_conflicts: int
    intensity: float  # flops for each byte of the sectors that it asks for
    lines: list[LineCounts]
    launches: list[Resources]
