"""The latency table and the layer summary, with a column for each profile."""

from collections.abc import Callable, Mapping

from gemmladder.report.tables import Table, Value
from gemmladder.results.figures import Layer
from gemmladder.units import between

Reading = Callable[[Layer], Value]


def _scaled(size: int | None, unit: float = 2**20) -> Value:
    return None if size is None else size / unit


def _utilisation(engine: str) -> Reading:
    return lambda layer: 100 * layer.utilisation[engine] if engine in layer.utilisation else None


# Each row's name, its figure, and whether the trace gives that exactly.
_ROWS: list[tuple[str, Reading, bool]] = [
    ("duration (µs)", lambda layer: layer.duration_us, False),
    ("MFU (%)", lambda layer: 100 * layer.mfu, False),
    ("HFU (%)", lambda layer: 100 * layer.hfu, False),
    ("Tensor engine active (µs)", lambda layer: layer.tensor_active_us, False),
    *(
        (f"{engine} engine active (%)", _utilisation(engine), False)
        for engine in ("Tensor", "Vector", "Scalar", "GpSimd", "DMA")
    ),
    ("Tensor engine instructions", lambda layer: layer.tensor_instructions, True),
    ("all instructions", lambda layer: layer.instructions, True),
    ("hardware flops", lambda layer: layer.hardware_flops, True),
    ("model flops", lambda layer: layer.model_flops, True),
    ("HBM read (MB)", lambda layer: layer.hbm_read_bytes / 1e6, True),
    ("HBM written (MB)", lambda layer: layer.hbm_write_bytes / 1e6, True),
    ("reloads that the compiler drops (MB)", lambda layer: layer.kept_bytes / 1e6, False),
    ("spills and their reloads (MB)", lambda layer: _scaled(layer.spill_bytes, 1e6), False),
    ("arithmetic intensity (flops a byte)", lambda layer: layer.roofline.intensity, False),
    ("roofline bound", lambda layer: layer.roofline.bound, False),
    ("roofline floor (µs)", lambda layer: layer.roofline.share * layer.duration_us, False),
    ("peak SBUF (MiB)", lambda layer: _scaled(layer.peak_sbuf_bytes), True),
    ("peak PSUM (MiB)", lambda layer: _scaled(layer.peak_psum_bytes), True),
]


def latency_table(layers: Mapping[str, Layer], first_column: str = "dtype") -> Table:
    first = next(iter(layers.values()))
    names = list(first.percentiles_us) or ["latency"]
    rows: list[list[Value]] = [
        [name, *(layer.percentiles_us.values() or [layer.latency_us]), layer.source]
        for name, layer in layers.items()
    ]
    cores = "one core" if first.cores == 1 else "both cores"
    caption = f"Measured by nki.benchmark on {first.chip}."
    if first.source == "modelled":
        caption = f"Modelled for {cores} of {first.chip}. A model has no percentiles."
    intervals = [
        f"{between(*layer.interval_us)} ({name})"
        for name, layer in layers.items()
        if layer.interval_us
    ]
    if intervals:
        caption += f" Nine times in ten a device should take {', '.join(intervals)}."
    return Table("Latency", caption, [first_column, *(f"{n} (µs)" for n in names), "source"], rows)


def summary_table(layers: Mapping[str, Layer]) -> Table:
    source = next(iter(layers.values())).source
    rows: list[list[Value]] = [
        [name, *values, "counted" if is_exact and source == "modelled" else source]
        for name, read, is_exact in _ROWS
        if None not in (values := [read(layer) for layer in layers.values()])
    ]
    caption = "As neuron-profile defines them: float32 flops count twice, so its MFU ends at 50%."
    return Table("Layer summary", caption, ["figure", *layers, "source"], rows)
