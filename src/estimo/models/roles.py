"""Which variables of a model are observed."""

from collections.abc import Sequence

from estimo.errors import ModelError, suggest
from estimo.models.specification import Specification, Written


def require_names(spec: Specification, names: Sequence[str], role: str) -> None:
    for name in names:
        if name not in spec.members:
            raise ModelError(f"The {role} {name} is not a variable of the model. {suggest(name, spec.members)}")
    if len(set(names)) < len(names):
        raise ModelError(f"A name is given twice as {role}.")


def choose_observed(spec: Specification, targets: Sequence[str], observed: Sequence[str] | None) -> tuple[str, ...]:
    """Those given; else the other random variables on which nothing depends; else those on which the target does."""
    if observed is not None:
        require_names(spec, observed, "observed name")
        if both := [name for name in observed if name in targets]:
            raise ModelError(f"{both[0]} cannot be both the target and observed.")
        return tuple(observed)
    others = {name: parts for name, parts in spec.members.items() if name not in targets and parts}
    if leaves := [name for name, parts in others.items() if name not in spec.used and spec.is_random(parts[0])]:
        return tuple(leaves)
    for factor in spec.factors:
        if not set(factor.variables).isdisjoint(targets):
            if isinstance(factor.source, Written):
                return tuple(name for name in factor.source.given if name in others)
            return tuple(name for name, parts in others.items() if not factor.parents.isdisjoint(parts))
    return ()
