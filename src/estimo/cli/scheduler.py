"""The option that sends a command's work to a Dask cluster."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Option

from estimo.errors import DataError

Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Work on the Dask cluster at tcp://HOST:PORT, whose workers must see the files."),
]


@contextmanager
def cluster_client(address: str | None, files: Sequence[str] = ()) -> Iterator[Any]:
    """A client whose workers can read `files`, or None without an address."""
    if address is None:
        yield None
        return
    from estimo.parts.cluster import connected, require_visible

    if "-" in files:
        raise DataError("The workers cannot read standard input. Save it to a file, or leave out --scheduler.")
    with connected(address) as client:
        if not client.nthreads():
            print(f"estimo: note: {address} has no workers yet. The work waits for one.", file=sys.stderr)
        require_visible(files, client)
        yield client
