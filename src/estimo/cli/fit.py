"""estimo fit."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from estimo.cli.fit_options import (
    Checks,
    Gaussians,
    Knowledge,
    Method,
    Missing,
    Neighbours,
    Terms,
    refuse_unused,
    repeated,
)
from estimo.cli.output import Outputs, print_json
from estimo.cli.reading import Reading, notes
from estimo.cli.scheduler import Scheduler, cluster_client
from estimo.errors import DataError, listing

if TYPE_CHECKING:
    from estimo.cli.fit_data import Roles
    from estimo.io.sources import Source

EXAMPLES = """\b
Examples:
  estimo fit calibration.csv --target y
  estimo fit calibration.csv --target y --input x --degree 3 --json
  estimo fit decay.csv --target y --term "exp(-t/2)" --noise-sd error --at 10
  estimo fit calibration.csv --target y --degree auto
  estimo fit "logs/*.parquet" --target y --report fit.html --save fit.json
  estimo fit returns.csv --target kind --classify --method knn"""


def fit(
    files: Annotated[list[str], Argument(help="Data files with the same columns, a pattern, or - for standard input.")],
    target: Annotated[list[str], repeated("--target", "NAME", "The column to explain.")],
    inputs: Annotated[
        list[str] | None, repeated("--input", "NAME", "A column to explain it by; all the others by default.")
    ] = None,
    *,
    terms: Terms,
    missing: Annotated[Missing, Option(help="Refuse rows with an empty cell, or drop and count them.")] = Missing.RAISE,
    knowledge: Knowledge,
    at: Annotated[list[str] | None, repeated("--at", "VALUES", "Predict at these inputs, with commas between.")] = None,
    method: Annotated[Method | None, Option(help="Least squares by default, and gaussian with --classify.")] = None,
    classify: Annotated[bool, Option("--classify", help="The target holds the labels of classes.")] = False,
    neighbours: Neighbours,
    gaussians: Gaussians,
    checks: Checks,
    reading: Reading,
    scheduler: Scheduler = None,
    outputs: Outputs,
) -> None:
    """Fit a column of data files, by least squares with the intervals that the residuals support, or by a learner."""
    from estimo.cli.fit_data import loaded
    from estimo.io.sources import open_table

    method = method or (Method.GAUSSIAN if classify else Method.LEAST_SQUARES)
    owned: dict[Method, list[object]] = {
        Method.KNN: [neighbours],
        Method.GAUSSIAN: [gaussians],
        Method.LEAST_SQUARES: [terms, knowledge],
    }
    refuse_unused(method, *(group for owner, groups in owned.items() if owner is not method for group in groups))
    if classify and method is Method.LEAST_SQUARES:
        raise DataError(f"--classify does not apply to --method {method}. Leave it out.")
    terms.bases(), knowledge.options(), checks.options()  # a slip in these is told before any reading
    source, classify = open_table(files, reading), classify or method is Method.GAUSSIAN
    outputs.check(source.paths)
    roles = _roles(source, target, inputs, terms, knowledge, checks.group, classify, missing is Missing.DROP)
    with cluster_client(scheduler, source.paths) as client, loaded(source, roles, client, method is Method.KNN) as data:
        from estimo.cli import learning

        job = learning.Job(data, roles, checks, at or [], bool(outputs.report), client)
        if method is Method.LEAST_SQUARES:
            answer = learning.regress(job, terms, knowledge)
        else:
            answer = learning.learn_predictor(job, neighbours if method is Method.KNN else gaussians)
        read = notes(source, data.passed)
        run = [f"Read {data.rows} rows of {listing(files)}.", *read]
        pages = [answer.page(job, run)] if outputs.report else []  # which reads the rows again
    if outputs.as_json:
        print_json(
            {"target": roles.targets if roles.targets[1:] else roles.targets[0]} | answer.fields | {"reading": read}
        )
    else:
        print(*answer.shown, *filter(None, ["\n".join(read)]), sep="\n\n")
    outputs.write(answer.model, pages.pop)


def _roles(
    source: "Source",
    targets: list[str],
    inputs: list[str] | None,
    terms: Terms,
    knowledge: Knowledge,
    group: str | None,
    classify: bool,
    drop: bool,
) -> "Roles":
    from estimo.cli.fit_data import Roles

    def resolved(names: list[str] | None) -> list[str]:
        return list(dict.fromkeys(map(source.resolve, names or ())))

    if knowledge.instrument and not inputs:
        raise DataError("With --instrument, name each input with --input. One that is free of the noise takes both.")
    targets, categories, instruments = map(resolved, (targets, terms.category, knowledge.instrument))
    if classify and targets[1:]:
        raise DataError("--classify takes one --target.")
    noise = {option: source.resolve(name) for option, name in knowledge.columns().items()}
    group = None if group is None else source.resolve(group)
    inputs = resolved(inputs) or terms.default_inputs(
        source.others([*targets, *noise.values(), *filter(None, [group])])
    )
    inputs += [name for name in categories if name not in [*inputs, *instruments]]
    if both := set(targets) & {*inputs, *instruments}:
        raise DataError(f"{min(both)} cannot be both a target and an input.")
    return Roles(inputs, targets, categories, instruments, noise, group, classify, drop)
