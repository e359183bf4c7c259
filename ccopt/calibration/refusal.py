"""What a calibration says when it ends without a radius."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_UP, Context

from ccopt.calibration.evidence import Evidence
from ccopt.calibration.radii import DIGITS
from ccopt.data.arrays import Floats
from ccopt.methods.diagnosis import NOT_THE_CHANCES
from ccopt.methods.outcome import Outcome, Status
from ccopt.program.chance import Chance

NAMES_SHOWN = 3


def stopped(cancelled: bool, quicker: str = "") -> Outcome:
    """`quicker` names options that would shorten the calibration."""
    cause = "Ctrl-C" if cancelled else "The time limit"
    options = f"set {quicker}, " if quicker else ""
    message = (
        f"{cause} stopped the solve before it had a decision at a calibrated radius. Allow more "
        f"time, {options}or set the radius yourself."
    )
    return Outcome(Status.UNKNOWN, message=message, interrupted=True, cancelled=cancelled)


def fails_at_zero(diagnosed: Outcome) -> Outcome:
    if diagnosed.solver_failed or NOT_THE_CHANCES in diagnosed.message:  # The radius is no cause.
        return diagnosed
    message = (
        f"No radius can be calibrated, since even radius 0 fails. {diagnosed.message} What just "
        'suffices at radius 0 is too little for "auto": set radius=0 with it.'
    )
    return replace(diagnosed, decision=None, message=message, bound=None)


def not_shown(
    chances: Sequence[Chance], radii: Floats, evidence: Sequence[Evidence], samples: str
) -> Outcome:
    """No radius passed. These `radii` gave the safest decision, whose `evidence` this is."""
    unsafe = sorted((e for e in evidence if not e.is_safe), key=lambda e: -e.excess)
    parts = [
        f"{e.chance.name} can reach a risk of {_rounded_up(e.overall.upper)} at confidence "
        f"{e.chance.asked.confidence:g}, not {e.chance.risk:g} (it failed on "
        f"{e.overall.risk:.1%} of {samples} samples{f', in {e.label}' * bool(e.by_part)})"
        for e in unsafe[:NAMES_SHOWN]
    ]
    if len(unsafe) > NAMES_SHOWN:
        parts.append(f"{len(unsafe) - NAMES_SHOWN} more constraints fall short too")
    detail = "; ".join(parts) or "the model has a decision on all the samples, but not on parts"
    message = (
        f"The risk is not shown to be within its target at any radius: {detail}. For the safest "
        f"decision found, without that confidence, set {_radii_text(chances, radii)}. Or allow "
        "more risk, or loosen the model's limits."
    )
    return Outcome(Status.UNKNOWN, message=message)


def unbounded_but_not_shown(chances: Sequence[Chance], radii: Floats) -> Outcome:
    message = (
        f"The objective improves without limit at {_radii_text(chances, radii)}, where the risk "
        "is not shown to be within its target, and no other radius passed. Bound the variables."
    )
    return Outcome(Status.UNKNOWN, message=message)


def _radii_text(chances: Sequence[Chance], radii: Floats) -> str:
    """Every radius is named, since a decision is only known at all of them together."""
    texts = [f"radius={radius:.{DIGITS}g}" for radius in radii]
    if len(texts) == 1:
        return texts[0]
    return ", ".join(f"{text} for {c.name}" for text, c in zip(texts, chances, strict=True))


def _rounded_up(risk: float) -> float:
    """So that a user who allows this risk is not refused over the last digit."""
    return float(Context(3, ROUND_UP).create_decimal(risk))
