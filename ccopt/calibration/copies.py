"""How many observations the samples stand for, when some are copies or have unequal weights."""

from dataclasses import replace

import numpy as np

from ccopt.calibration.radii import auto_positions
from ccopt.data.samples import Samples, as_weights
from ccopt.postsolve.intervals import kish_size
from ccopt.postsolve.repeats import origins
from ccopt.program.chance import Chance
from ccopt.program.program import Program


def sample_sets(program: Program) -> list[Samples]:
    return [c.samples for c in (*program.chances, *(m.loss for m in program.measures))]


def without_copies(program: Program) -> Program:
    """The same distributions, in which each observation stands once, with its copies' weight.

    Samples of equal count may be the same observations. So copies that are plain in one set hold
    for any other whose values agree with them.
    """
    sets = {id(samples): samples for samples in sample_sets(program)}
    counts = {program.chances[j].samples.count for j in auto_positions(program)}
    found = [origins(samples.values) for samples in sets.values() if samples.count in counts]
    found = [origin for origin in found if (origin < np.arange(len(origin))).any()]
    if not found:
        return program
    found.sort(key=lambda origin: len(np.unique(origin)))

    def merged(samples: Samples) -> Samples:
        for origin in found:
            if len(origin) == samples.count and (samples.values[origin] == samples.values).all():
                rows = np.unique(origin)
                weights = as_weights(np.bincount(origin, samples.weights)[rows], len(rows))
                index = rows if samples.index is None else samples.index[rows]
                return replace(samples, values=samples.values[rows], weights=weights, index=index)
        return samples

    sets = {key: merged(samples) for key, samples in sets.items()}

    def distinct(chance: Chance) -> Chance:
        return chance.with_samples(sets[id(chance.samples)])

    return program.map_chances(distinct).map_losses(distinct)


def weighted_count(samples: Samples) -> float:
    return kish_size(samples.count, samples.weights)
