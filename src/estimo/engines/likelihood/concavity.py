"""Written densities of a location and a scale that can be proved to have one peak."""

from estimo.engines.likelihood.region import Region
from estimo.models.calculus import is_linear
from estimo.models.expression import Expr, apply, symbol


def is_concave_when_scaled(region: Region) -> bool:
    """Whether the log density is concave in 1/scale and the other unknowns over the scale, on a convex region."""
    scales = [name for name, is_scale in zip(region.unknowns, region.is_scale, strict=True) if is_scale]
    if len(scales) != 1 or region.margins or region.others or region.edges:
        return False
    scale, unknowns = symbol(scales[0]), region.unknowns

    def bends(node: Expr) -> set[int]:
        """The signs of the parts' curvatures. Both stand for a part of unknown shape."""
        if node.symbols.isdisjoint(unknowns):
            return set()
        match node.op, node.args:
            case "add" | "sum", terms:
                return set().union(*map(bends, terms))
            case ("mul", (Expr(op="number", value=float(c)), u)) | ("div", (u, Expr(op="number", value=float(c)))):
                return {sign if c > 0 else -sign for sign in bends(u)}
            case "div", (u, below) if below is scale and scale.value not in u.symbols and is_linear(u, unknowns):
                return set()
            case "log", (u,) if u in (scale, apply("abs", scale)):
                return {1}
            case "exp" | "softplus", (u,) if bends(u) <= {1}:
                return {1}
            case "logsum", pairs if all(w.is_number and w.value > 0 for w in pairs[1::2]):
                return {1}.union(*map(bends, pairs[::2]))
        return {-1, 1}

    return bends(region.body) == {-1}
