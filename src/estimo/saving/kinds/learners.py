"""Neighbours, classifiers and joint densities."""

from typing import Any

import numpy as np

from estimo.gaussian import Moments
from estimo.inputs import as_priors, read_only
from estimo.kernels.gram import LARGEST
from estimo.learn.class_sums import ClassMoments
from estimo.learn.discriminant import GaussianClassifier, Shape
from estimo.learn.families import DensityClassifier, Family
from estimo.learn.joint import MOST_COLUMNS, MOST_COMPONENTS, JointDensity
from estimo.learn.labelled import Features
from estimo.learn.neighbors import Neighbors, NeighborsClassifier, NeighborsRegressor
from estimo.learn.searches import Points
from estimo.learn.voting import Voters
from estimo.saving.arrays import VALUE, integers, labels, numbers, reals
from estimo.saving.fields import COUNT, FIGURE, FLAG, TEXT, choice, list_of, mapping, optional, real, require, whole
from estimo.saving.kinds.models import CONSTANTS
from estimo.saving.table import Kind, Saved, assembled, direct, part, result

_NAMES = list_of(TEXT, "n")
_FEATURES = part(direct("features", Features, names=_NAMES, labels=optional(_NAMES), is_complex=FLAG, is_flat=FLAG))
_NEIGHBORS = {"features": _FEATURES, "k": whole(1), "weights": choice("uniform", "distance"), "standardize": FLAG}
_NEIGHBORS |= {"points": reals("n coordinates", finite=False), "scales": reals("coordinates", least=0)}
_CLASSES = {"features": _FEATURES, "classes": labels("c"), "counts": integers("c", 1), "priors": reals("c")}


def _require_columns(features: Features, count: float, is_complex: bool | None = None) -> None:
    require(0 < count == len(features.names) and (count == 1 or not features.is_flat), "it has other columns")
    require(is_complex in (None, features.is_complex), "the features and the numbers must be complex alike")


def _points(found: Neighbors) -> dict[str, Any]:
    voters = found._voters
    own = {"features": found._features, "weights": found._weights, "standardize": found._standardize}
    return own | {"points": voters.points.x, "scales": voters.points.weights, "values": voters.values}


def _neighbors(of: type[Neighbors], f: Saved, **others: Any) -> Neighbors:
    _require_columns(f.features, len(f.scales) / (1 + f.features.is_complex))
    require(f.k <= len(f.points) == len(f.values), "it needs a value for each point, and at least k of them")
    require(-LARGEST <= f.points.min() <= f.points.max() <= LARGEST, "the points must be finite")
    voters = Voters(Points(f.points, f.scales), f.values, f.weights == "distance")
    settings = {"features": f.features, "k": f.k, "weights": f.weights, "standardize": f.standardize}
    return assembled(of, voters=voters, **settings, **others)


def _regressor(f: Saved) -> Neighbors:
    require(f.values.ndim in (1, 2) and f.values.size, "the values need a row for each point")
    require(f.targets is None or len(f.targets) == f.values[0].size, "it needs a name for each target")
    return _neighbors(NeighborsRegressor, f, targets=f.targets)


def _voting(f: Saved) -> Neighbors:
    require(f.values.max() < len(f.classes), "a point has an unknown class")
    return _neighbors(NeighborsClassifier, f, classes=read_only(f.classes))


def _class_moments(found: GaussianClassifier) -> dict[str, Any]:
    return {"features": found._features} | found._moments._asdict() | found._shape._asdict()


def _gaussian(f: Saved) -> GaussianClassifier:
    _require_columns(f.features, f.means.shape[1], f.means.dtype.kind == "c")
    require(len(f.classes) > 1, "it needs two classes")
    moments, shape = ClassMoments(f.counts, f.means, f.roots, f.rounding), Shape(f.shared, f.diagonal, f.shrinkage)
    require(f.diagonal or f.roots.shape[2] >= f.roots.shape[1], "a root has too few columns")
    return GaussianClassifier(f.features, read_only(f.classes), moments, shape, f.priors)


def _families(found: DensityClassifier) -> dict[str, Any]:
    constants = {name: value for family in found._families for name, value in family.constants.items()}
    texts = [family.text for family in found._families]
    return {"features": found._features, "families": texts, "constants": constants, "params": found._params}


def _densities(f: Saved) -> DensityClassifier:
    _require_columns(f.features, len(f.features.names))
    require(len(f.classes) > 1, "it needs two classes")
    families = [Family(text, f.constants, f.features) for text in f.families]
    return DensityClassifier(f.features, read_only(f.classes), f.counts, f.priors, families, f.params)


def _joint(f: Saved) -> JointDensity:
    joint, (count, size) = f.moments._joint, f.means.shape
    _require_columns(f.features, len(joint.mean_x))
    require(size == len(joint.mean_s) + len(joint.mean_x), "the means do not fit the moments")
    require(count == 1 or (count <= MOST_COMPONENTS and size <= MOST_COLUMNS), "the mixture is too large")
    require(count == 1 or (np.einsum("kii->ki", f.roots) > 0).all(), "a component is singular")
    return JointDensity(f.moments, f.features, (as_priors(f.weights, count), f.means, f.roots), f.n, f.bic)


KINDS = [
    Kind(
        "neighbors_regressor",
        NeighborsRegressor,
        _NEIGHBORS | {"values": numbers(), "targets": optional(list_of(TEXT))},
        _regressor,
        lambda found: _points(found) | {"targets": found._targets},
        omissible=("targets",),
    ),
    Kind(
        "neighbors_classifier",
        NeighborsClassifier,
        _NEIGHBORS | {"values": integers("n"), "classes": labels("*")},
        _voting,
        _points,
    ),
    Kind(
        "gaussian_classifier",
        GaussianClassifier,
        _CLASSES
        | {"means": numbers("c n"), "roots": numbers("c n *", as_given=True), "rounding": reals("n", least=0)}
        | {"shared": FLAG, "diagonal": FLAG, "shrinkage": real(0, 1)},
        _gaussian,
        _class_moments,
    ),
    Kind(
        "density_classifier",
        DensityClassifier,
        _CLASSES | {"families": list_of(TEXT, "c"), "constants": CONSTANTS, "params": list_of(mapping(VALUE), "c")},
        _densities,
        _families,
    ),
    Kind(
        "joint_density",
        JointDensity,
        {"features": _FEATURES, "moments": result(Moments), "n": COUNT, "bic": mapping(FIGURE, COUNT)}
        | {"weights": reals("k"), "means": numbers("k d"), "roots": numbers("k d *", as_given=True)},
        _joint,
        lambda found: (
            {"n": found._rows} | {name: getattr(found, f"_{name}") for name in ("features", "moments", "roots")}
        ),
    ),
]
