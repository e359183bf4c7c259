"""Caps on the farms' output, above which a surplus of wind is spilled.

A capped farm delivers the lesser of its wind and its cap. That never moves two errors further
apart. So limits that hold throughout a ball around the capped errors, with the caps as upper
bounds, hold throughout the ball of the same radius around the true ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def break_even_caps(errors: Any, worth: Any, reserve_price: Any) -> NDArray[np.float64]:
    """The errors above which a surplus is cheaper to spill than to hold downward reserve for.

    One more MW of cap needs one more of reserve, and earns `worth` whenever the wind exceeds it.
    As in the newsvendor problem, they balance where that has probability `reserve_price / worth`.
    No cap is below 0, the forecast. Samples are on the first axis, and the prices broadcast to one.
    """
    ordered = np.sort(np.asarray(errors, float), axis=0)
    worth, price = (np.broadcast_to(side, ordered.shape[1:]) for side in (worth, reserve_price))
    exceeded = np.divide(price, worth, out=np.ones(worth.shape), where=worth > price)
    rank = np.round((1 - exceeded) * (len(ordered) - 1)).astype(int)
    return np.take_along_axis(ordered, rank[None], axis=0)[0].clip(0)
