"""A loss's products of uncertain terms, as in `s @ Q @ s`, turned into squares."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from ccopt.data.arrays import Floats
from ccopt.pyomo.forms import MASK, SHIFT, Form, StandIn, Unsupported, triplets
from ccopt.pyomo.quadratics import CURVATURE_TOL
from ccopt.pyomo.reader import Reader


def with_squares(form: Form, reader: Reader) -> Form:
    """The same function, whose summands hold no product of two different uncertain forms."""
    known = ((key, reader.stand_ins.get(key >> SHIFT)) for key in form if not key & MASK)
    products = {key: stand_in for key, stand_in in known if stand_in and stand_in.is_square}
    if all(len(product.pieces) == 1 for product in products.values()):
        return form
    places: dict[tuple[tuple[int, float], ...], int] = {}
    pairs = [
        [places.setdefault(tuple(product.pieces[k].items()), len(places)) for k in (0, -1)]
        for product in products.values()
    ]
    factors, matrix = list(map(dict, places)), np.zeros((len(places), len(places)))
    np.add.at(matrix, tuple(np.transpose(pairs)), [form[key] / 2 for key in products])
    matrix += matrix.T
    # Block by block keeps the squares sparse, but factors of different blocks may be dependent.
    for blocks in (connected_components(matrix != 0)[1], np.zeros(len(factors))):
        squares = []
        for members in (np.flatnonzero(blocks == block) for block in np.unique(blocks)):
            squares += _diagonalised(
                matrix[np.ix_(members, members)], [factors[k] for k in members]
            )
        if len({weight > 0 for weight, _ in squares}) <= 1:
            node = next(iter(products.values())).node
            rest = {key: weight for key, weight in form.items() if key not in products}
            return rest | {reader.new_stand_in(StandIn((f,), node, True)): w for w, f in squares}
    raise Unsupported("its products of uncertain terms are neither convex nor concave")


def _diagonalised(matrix: Floats, factors: list[Form]) -> list[tuple[float, Form]]:
    """Weights and forms whose squares add up to `factors @ matrix @ factors`."""
    rows, keys, values = triplets(factors)
    if not (np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise Unsupported("it holds a number that is NaN or infinite")
    keys, columns = np.unique(keys, return_inverse=True)
    dense = np.zeros((len(factors), len(keys)))
    dense[rows, columns] = values
    sizes = np.sqrt(np.abs(matrix).max(axis=1) @ dense**2)  # So that no units hide a curvature.
    basis, parts = np.linalg.qr((dense / np.where(sizes > 0, sizes, 1)).T)
    weights, vectors = np.linalg.eigh(parts @ matrix @ parts.T)
    kept = np.abs(weights) > CURVATURE_TOL * np.abs(weights).max()
    forms = ((basis @ vectors[:, kept]).T * sizes).tolist()
    return [
        (weight, dict(zip(keys.tolist(), form, strict=True)))
        for weight, form in zip(weights[kept].tolist(), forms, strict=True)
    ]
