"""Write api.md from the docstrings: python docs/write_api.py"""

import ast
import inspect
import pkgutil
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import estimo
from estimo.lazy import cached
from estimo.learn.basis import Basis
from estimo.learn.validation.splits import Split
from estimo.results import Result

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

`python docs/write_api.py` writes this page from the docstrings. Every result prints as a table, and has `to_dict()`."""


def parameters(function):
    """The signature as a caller writes it."""
    stated = inspect.signature(function)
    own = [p.replace(annotation=p.empty) for p in stated.parameters.values() if p.name not in ("self", "cls")]
    return str(stated.replace(parameters=own, return_annotation=stated.empty))


def stated_docs(owner):
    """The strings that follow assignments in a module or a class, which Python does not keep."""
    tree = ast.parse(inspect.getsource(owner))
    body = tree.body if inspect.ismodule(owner) else tree.body[0].body
    return {
        ast.unparse(getattr(statement, "target", None) or statement.targets[0]): inspect.cleandoc(after.value.value)
        for statement, after in pairwise(body)
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        and isinstance(after, ast.Expr)
        and isinstance(after.value, ast.Constant)
    }


def members(kind, listed):
    """A line for each public attribute and method, but those of a base class that is listed too."""
    lines, bare = {}, {}
    for base in kind.__mro__:
        if base is not kind and base in listed:
            lines[base] = f"- Those of `{base.__name__}`"
            break
        if not base.__module__.startswith("estimo.") or base is Result:
            continue
        docs = stated_docs(base)
        for name in {**inspect.get_annotations(base), **vars(base)}:
            if name.startswith("_") or name == "to_dict" or name in lines:
                continue
            member = getattr(kind, name, None)
            if (getattr(member, "__module__", None) or "").startswith("sklearn."):  # its routing of metadata
                continue
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            has_doc = is_method or isinstance(member, property | cached_property | cached)
            label = f"`{name}{parameters(member) if is_method else ''}`"
            if doc := docs.get(name) or (has_doc and inspect.getdoc(member)):
                lines[name] = f"- {label}: {' '.join(doc.split())}"
            else:
                bare[name] = label
    others = [label for name, label in bare.items() if name not in lines]
    return "\n".join([*lines.values(), *[f"- {', '.join(others)}"] * bool(others)])


def entry(name, thing, listed, doc=None):
    is_class = inspect.isclass(thing) and not issubclass(thing, BaseException)
    is_made_by_us = is_class and issubclass(thing, Result) and thing not in (estimo.Hypotheses, estimo.Moments)
    is_called = inspect.isfunction(thing) or (is_class and not is_made_by_us)
    has_members = is_class and not issubclass(thing, Basis | Split)  # those only hold their arguments
    parts = [f"### `{name}{parameters(thing) if is_called else ''}`", doc or inspect.getdoc(thing)]
    return [part for part in [*parts, has_members and members(thing, listed)] if part]


def results():
    """The public kinds of result, wherever they are defined."""
    for module in pkgutil.walk_packages(estimo.__path__, "estimo."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    found = [Result]
    for kind in found:
        found += [own for own in kind.__subclasses__() if own not in found and own.__module__.startswith("estimo.")]
    return sorted((kind for kind in found[1:] if not kind.__name__.startswith("_")), key=lambda kind: kind.__name__)


def page():
    inner = [module for name in estimo.__all__ if inspect.ismodule(module := getattr(estimo, name))]
    public = {
        module: {name: thing for name in module.__all__ if not inspect.ismodule(thing := getattr(module, name))}
        for module in [estimo, *inner, import_module("estimo.sklearn")]
    }
    named = [thing for things in public.values() for thing in things.values() if inspect.isclass(thing)]
    others = [kind for kind in results() if kind not in named and not inspect.isabstract(kind)]
    parts, listed = [HEAD], [*named, *others]
    for module, things in public.items():
        parts += [f"## {module.__name__}", inspect.getdoc(module)]
        for name in sorted(things, key=lambda name: isinstance(things[name], type)):
            parts += entry(name, things[name], listed, stated_docs(module).get(name))
    parts += ["## Other results", *(part for kind in others for part in entry(kind.__name__, kind, listed))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
