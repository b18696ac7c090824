"""What explains one check or profile at a glance, for a page of its own or for a notebook."""

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
from markupsafe import escape

from gemmladder.report.annotated import Listing, listings_of
from gemmladder.report.comparison import Results, source_of
from gemmladder.report.display import Display
from gemmladder.report.view import shape_text
from gemmladder.results.figures import Roofline, WarpRequest, WrongPlaces
from gemmladder.results.outcomes import Estimated, Measured, Sampled, Timed, Traced
from gemmladder.results.records import KernelRecord, Profile
from gemmladder.units import figure, plural

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEMPLATES = Path(__file__).with_name("templates")


class Picture(NamedTuple):
    title: str
    caption: str
    svg: str  # in base 64


class Explained(NamedTuple):
    """All that is drawn for one record."""

    kernel: str
    pictures: list[Picture]
    listings: list[Listing]


def as_page(records: list[KernelRecord]) -> bytes:
    """One file, with no scripts, that needs no network."""
    title = ", ".join(dict.fromkeys(record.kernel.title for record in records))
    contents = _contents(records, seed_is_a_flag=True)
    return _template("page.html").render(title=title, **contents).encode()


def as_error_page(error: str) -> bytes:
    return _template("page.html").render(title="No verdict", text=escape(error), bars={}).encode()


def as_fragment(records: list[KernelRecord]) -> str:
    return _template("result.html").render(**_contents(records, seed_is_a_flag=False))


def _template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(TEMPLATES)
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(name)


def _contents(records: list[KernelRecord], seed_is_a_flag: bool) -> dict[str, Any]:
    explained = [
        Explained(record.kernel.title, list(_pictures(record)), listings_of(record))
        for record in records
    ]
    display = Display(
        as_json=False,
        file=io.StringIO(),
        seed_is_a_flag=seed_is_a_flag,
        tabulates_lines=not all(one.listings for one in explained),
    )
    display.results(Results(records))
    own, peers = _speeds(records)
    return {
        "text": display.html(),
        "own": own,
        "bars": own | peers,
        "explained": explained,
        "figure": figure,
    }


def _speeds(records: list[KernelRecord]) -> tuple[dict[str, tuple[float, str]], ...]:
    """The kernels' and their peers', each with its source."""
    own = {}
    peers = {}
    for record in records:
        timing = getattr(record, "timing", None) or record
        timed = timing.outcome
        if isinstance(timed, Timed):
            own[record.kernel.title] = timed.gflops, source_of(timed)
        is_disturbed = isinstance(timed, Measured) and timed.disturbed
        is_fair = not (is_disturbed or getattr(timing, "slow_peer", None))
        if isinstance(timed, Measured | Estimated) and timed.peer and is_fair:
            peers[timed.peer.name] = timed.peer.gflops, source_of(timed)
    return own, peers


def _pictures(record: KernelRecord) -> Iterator[Picture]:
    maps = record.failure.maps if record.failure else []
    if not maps and (record.failure or not isinstance(record, Profile)):
        return
    from gemmladder.report import drawings, timeline  # Matplotlib takes a second to import

    for places in maps:
        draw = partial(drawings.wrong_places_chart, places)
        is_of_planes = places.axes[1] == "row"
        title = "Which rows are wrong in each plane" if is_of_planes else "Where it is wrong"
        yield _picture(title, _about_the_map(places), draw)
    if not isinstance(record, Profile):
        return
    outcome = record.outcome
    for request in outcome.requests if isinstance(outcome, Estimated) else ():
        title = f"One warp in {request.memory} memory"
        caption = _about_the_request(request, shape_text(record.shape))
        yield _picture(title, caption, partial(drawings.lanes_chart, request))
    if isinstance(outcome, Traced) and outcome.layer.timeline:
        draw = partial(timeline.timeline_chart, outcome.layer, "")
        yield _picture("What each engine does", "", draw)
    roofline, source = _roofline(record)
    if roofline and roofline.intensity > 0 and roofline.share > 0:
        caption = (
            f"It does {figure(roofline.intensity)} flops a byte, which puts it under the "
            f"{roofline.bound} roof, and it reaches {roofline.share:.1%} of that. {source}"
        )
        draw = partial(drawings.own_roofline_chart, roofline, record.kernel.name)
        yield _picture("Roofline", caption, draw)


def _roofline(record: Profile) -> tuple[Roofline | None, str]:
    """With where its figures came from."""
    match record.outcome:
        case Estimated(roofline=roofline):
            return roofline, "The time and the DRAM traffic are modelled, and the roofs nominal."
        case Traced(layer=layer):
            return layer.roofline, f"The time and the HBM traffic are {layer.source}."
        case Sampled(roofline=roofline) if not record.is_disturbed:
            timed = record.timing.outcome if record.timing else None
            source = source_of(timed) if isinstance(timed, Timed) else "measured"
            return roofline, (
                f"The time is {source}. The traffic is the least possible, with each operand moved "
                "once, so the kernel's own point may lie further left."
            )
    return None, ""


def _picture(title: str, caption: str, draw: Callable[[], "Figure"]) -> Picture:
    from gemmladder.report import style

    with style.drawn(draw) as chart:
        return Picture(title, caption, base64.b64encode(style.saved(chart, "svg")).decode())


def _about_the_map(places: WrongPlaces) -> str:
    sizes = dict.fromkeys(filter(None, places.tile))
    text = f"The map shows {places.title}."
    if sizes:
        text += f" The lines mark tiles of {' and '.join(map(str, sizes))}, which the pattern fits."
    return text


def _about_the_request(request: WarpRequest, shape: str) -> str:
    unit = "sector" if request.is_global else "wavefront"
    verdict = (
        "which is the fewest"
        if request.cost == request.least
        else f"where {request.least} would do"
    )
    text = (
        f"{Path(request.file).name}, line {request.line}: at {shape}, this "
        f"{'store' if request.writes else 'load'} of {request.size} bytes a lane takes "
        f"{plural(request.cost, unit)}, {verdict} (counted). Each box is a word, with the number "
        "of the lane that asks for it. Rows that no lane touches are left out."
    )
    if request.is_matrix:
        text += " It is an ldmatrix, so a lane names a row, and the warp shares out its values."
    if request.lanes_together < len(request.offsets):
        text += (
            f" It is served {request.lanes_together} lanes at a time, and only those can conflict."
        )
    words = [offset // WarpRequest.WORD for offset in request.offsets if offset is not None]
    if len(set(words)) < len(words):
        text += " A + marks a word that several lanes share."
    return text
