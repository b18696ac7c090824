"""Fits the constants, with every repository and with each one left out in turn."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numba
import numpy as np

from gemmladder.emulators.nki.timing.constants import constants_of
from gemmladder.emulators.nki.timing.estimate import Estimate, Workload, estimate
from gemmladder.emulators.nki.timing.scheduling import run_events

Values = dict[str, float]


class Range(NamedTuple):
    low: float
    high: float
    prior: float  # what it is where the data say nothing: AWS's figure, if there is one


RANGES = {
    "trn1.dma_gb_s": Range(250, 330, 272),
    "trn2.dma_gb_s": Range(330, 435, 368),
    "current_launch_us": Range(6, 24, 12),
    "spill_speed": Range(0.5, 1, 1),
    "trn1.launch_us": Range(8, 24, 15),
    "trn2.launch_us": Range(8, 24, 15),
    "trn1.tensor_sustained": Range(0.7, 1, 1),
    "trn2.tensor_sustained": Range(0.7, 1, 1),
    "trn1.strided_float32_cycles": Range(2, 16, 4),
    "trn2.strided_float32_cycles": Range(2, 16, 4),
    "trn1.activation_cycles": Range(50, 264, 100),
    "trn2.activation_cycles": Range(50, 264, 200),
    "start_cycles": Range(16, 200, 100),
    "drain_us": Range(0.02, 0.4, 0.1),
    "reciprocal_cycles": Range(1, 8, 8),
    "branch_us": Range(0.5, 20, 1.3),
    "dma_issue_us": Range(0.1, 0.8, 0.6),
    "trn1.prebuilt_issue_us": Range(0.1, 0.8, 0.3),
    "trn2.prebuilt_issue_us": Range(0.1, 0.8, 0.3),
    "descriptor_us": Range(0.004, 0.04, 0.012),
    "scattered_us": Range(0.01, 0.15, 0.04),
    "overlap_loss": Range(0.02, 0.5, 0.1),
    "shared_gb_s": Range(250, 368, 362),
}
SAMPLES = 5  # of each constant's range, at which the model itself is run
STEPS = 97  # of each range, among which a fit chooses
PULL = 0.3  # towards the prior, for a move across the whole range: as much as one kernel 35% out
SWEEPS = 12

_compiled = numba.njit(run_events)


def estimated(work: Workload, values: Mapping[str, float]) -> Estimate:
    return estimate(work, constants_of(work.chip.name, values), _compiled)


class Response:
    """Each case's log error as one constant moves from `centre`. Moves are taken to add up."""

    def __init__(
        self,
        works: Sequence[Workload],
        measured: np.ndarray,
        centre: Values,
        on_progress: Callable[[str], None],
    ) -> None:
        self.centre = centre
        at_centre = np.array([np.log(estimated(work, centre).latency_us) for work in works])
        self.errors = at_centre - np.log(measured)
        self.grids = {
            name: np.geomspace(low, high, STEPS) for name, (low, high, _) in RANGES.items()
        }
        self.changes = {}
        for name in RANGES:
            on_progress(name)
            curves = [
                self._curve(work, name, base) for work, base in zip(works, at_centre, strict=True)
            ]
            self.changes[name] = np.array(curves)

    def _curve(self, work: Workload, name: str, base: float) -> np.ndarray:
        chip = work.chip.name
        if constants_of(chip, {**self.centre, name: 0}) == constants_of(chip, self.centre):
            return np.zeros(STEPS)

        def change(value: float) -> float:
            return np.log(estimated(work, {**self.centre, name: value}).latency_us) - base

        low, *between, high = np.geomspace(*RANGES[name][:2], SAMPLES)
        points = {self.centre[name]: 0.0, low: change(low), high: change(high)}
        if max(map(abs, points.values())) > 0.01:
            points |= {value: change(value) for value in between}
        places = sorted(points)
        return np.interp(np.log(self.grids[name]), np.log(places), [points[x] for x in places])

    def fit(self, weights: np.ndarray) -> Values:
        """The least weighted sum of |log error|, found one constant at a time."""
        changes = self.changes
        steps = {
            name: int(abs(np.log(grid / self.centre[name])).argmin())
            for name, grid in self.grids.items()
        }
        errors = self.errors + sum(changes[name][:, step] for name, step in steps.items())
        for _ in range(SWEEPS):
            for name, (low, high, prior) in RANGES.items():
                trials = (errors - changes[name][:, steps[name]])[:, None] + changes[name]
                pull = PULL * abs(np.log(self.grids[name] / prior)) / np.log(high / low)
                steps[name] = int((weights @ abs(trials) + pull).argmin())
                errors = trials[:, steps[name]]
        return {name: float(f"{self.grids[name][step]:.3g}") for name, step in steps.items()}
