"""The file around a saved result: its version, its checksum, and writing it whole or not at all."""

import json
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import BufferedReader, FileIO
from struct import pack
from typing import IO, Any

import numpy as np
from isal.isal_zlib import crc32, crc32_combine
from pybase64 import b64decode

from estimo import __version__
from estimo.errors import DataError
from estimo.io.writing import AnyPath, failing_as, replacing
from estimo.saving.arrays import Packed, Unpacked
from estimo.saving.fields import Flaw, require
from estimo.saving.table import result, within

VERSION = 1
MOST_BYTES = 2**31
_BUFFER, _SHORT = 2**21, 2**16
_HEAD, _KEYS = 4096, {"format", "version", "written_by", "result", "checksum"}
_RESULT, _STRICT = result(), json.JSONEncoder(allow_nan=False)
_FOREIGN = "it is not a file that es.save or --save wrote"


def _path(path: Any, call: str) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in (name := os.fsdecode(path)):
        raise DataError(f"The path must be the name of a file, as in {call}, not {type(path).__name__}.")
    return name


def _crc(leaf: Any, start: int) -> int:
    if type(leaf) is str:
        return crc32(leaf.encode(errors="surrogatepass"), start)
    return crc32(pack("<d", leaf + 0.0) if leaf is not None and abs(leaf) < 2**1023 else b"\0", start)


def _entries(data: Any) -> Iterable[tuple[Any, Any]]:
    return data.items() if type(data) is dict else enumerate(data)


def checksum(data: Any, start: int = 0) -> int:
    """The sum of the CRC-32 of every value with the keys and places that lead to it, however the JSON is laid out."""
    if type(data) is Unpacked:
        return sum(crc32_combine(_crc(place, start), *piece) for place, piece in enumerate(data.pieces)) % 2**32
    if type(data) not in (dict, list):
        return _crc(data, start)
    if type(data) is list and set(map(type, data)) == {float} and max(map(abs, data)) < 2**1023:
        return sum([crc32(pack("<2d", place, item + 0.0), start) for place, item in enumerate(data)]) % 2**32
    return sum([checksum(item, _crc(key, start)) for key, item in _entries(data)]) % 2**32


def _write(data: Any, write: Callable[[bytes], Any], start: int, indent: bytes) -> int:
    """Write indented JSON, with plain lists on one line, and return its checksum."""
    total, inner = 0, indent + b" "
    if isinstance(data, Packed):
        for place, piece in enumerate(data.pieces()):
            for text in (b"," if place else b"[", inner, b'"', piece, b'"'):
                write(text)
            total += crc32(piece, _crc(place, start))
        write(indent + b"]")
    elif (is_object := type(data) is dict) or (type(data) is list and {dict, list} & set(map(type, data))):
        opening, closing = (b"{", b"}") if is_object else (b"[", b"]")
        for place, (key, item) in enumerate(_entries(data)):
            write((b"," if place else opening) + inner + (f'"{key}": '.encode() if is_object else b""))
            total += _write(item, write, _crc(key, start), inner)
        write(indent + closing)
    else:
        write(_STRICT.encode(data).encode())
        total = checksum(data, start)
    return total % 2**32


def save(obj: Any, path: AnyPath) -> None:
    """Keep a model, estimator, detector, fit, filter or other result in a JSON file, for `load` or `estimo apply`.

    Raises DataError if it holds a Python function or the file cannot be written. Any old file then stays as it was.
    """
    name = _path(path, 'es.save(result, "result.json")')
    try:
        with np.errstate(all="ignore"), within():
            data = _RESULT.dump(obj)
            _RESULT.load(data, {})  # what would not open again must not replace a file that does
    except Flaw as flaw:
        raise DataError(f"Cannot save this {type(obj).__name__.lstrip('_')}: {flaw}.") from None
    with replacing(name) as draft, open(draft, "wb") as file:
        file.write(f'{{\n "format": "estimo",\n "version": {VERSION},\n'.encode())
        file.write(f' "written_by": "estimo {__version__}",\n "result": '.encode())
        total = _write(data, file.write, 0, b"\n ")
        file.write(f',\n "checksum": {total}\n}}\n'.encode())
        if file.tell() > MOST_BYTES:
            raise DataError(f"Cannot save this {type(obj).__name__}: it takes over {MOST_BYTES // 2**30} GiB.")


def _parsed(file: IO[bytes], size: int) -> Any:
    """Arrays that lie as `save` wrote them pass by the JSON parser, which would hold their text twice over."""
    lines, arrays = list[bytes](), list[Unpacked]()

    def constant(word: str) -> Unpacked:
        if not arrays:
            raise ValueError(f"{word} is not JSON")
        return arrays.pop(0)

    if size > _SHORT:
        with suppress(ValueError):  # a fault is better told from the text as it stands
            for line in file:
                if line.endswith(b'"base64": [\n'):
                    array, rest = _array_lines(file, size)
                    line = line[:-2] + b"NaN" + rest
                    arrays.append(array)
                lines.append(line)
            return json.loads(b"".join(lines).decode("utf-8-sig"), parse_constant=constant)
        arrays.clear()
        file.seek(0)
    return json.loads(file.read(size or 2**28).decode("utf-8-sig"), parse_constant=constant)


def _array_lines(file: IO[bytes], size: int) -> tuple[Unpacked, bytes]:
    """The list of base64 that starts here with a piece on each line, and what follows it on its last line."""
    data, filled, pieces, is_last = np.empty(size - file.tell(), np.uint8), 0, [], False
    while not is_last:
        start, is_last = (line := file.readline()).index(b'"'), line.endswith(b'"\n')
        require(line[:start].isspace() and (is_last or line.endswith(b'",\n')), "it is laid out otherwise")
        piece = memoryview(line)[start + 1 : -2 if is_last else -3]
        part = b64decode(piece, validate=True)
        data.data[filled : (filled := filled + len(part))] = part
        pieces.append((crc32(piece), len(piece)))
    require((line := file.readline().lstrip()).startswith(b"]"), "it is laid out otherwise")
    data.resize(filled, refcheck=False)
    return Unpacked(data, pieces), line[1:]


def _document(name: str) -> dict[str, Any]:
    """A foreign file is known by its start, so that its size does not matter."""
    with failing_as("read", name), BufferedReader(FileIO(name), _BUFFER) as file:
        head, size = file.peek(_HEAD)[:_HEAD], os.fstat(file.fileno()).st_size
        is_ours = head.removeprefix(BOM_UTF8).lstrip().startswith(b"{") and (size < 2**24 or b'"estimo"' in head)
        require(is_ours, _FOREIGN if head else "it is empty")
        require(size <= MOST_BYTES, f"it is larger than the limit of {MOST_BYTES // 2**30} GiB")
        try:
            document = _parsed(file, size)
        except ValueError as error:
            require(b'"estimo"' in head, _FOREIGN)
            raise Flaw(f"it is damaged or cut short ({str(error)[:200]})") from None
    require(document.get("format") == "estimo", _FOREIGN)
    require(type(version := document.get("version")) is int and version > 0, "it is damaged, and has no version")
    require(
        version <= VERSION,
        f"it has format version {version}, which is newer than the version {VERSION} that estimo {__version__} "
        "reads. Upgrade estimo",
    )
    require("result" in document and document.keys() <= _KEYS, "it is damaged, and has the wrong keys")
    return dict(document)


def load(path: AnyPath) -> Any:
    """What `save` kept in a file. No code is run. Raises DataError for a damaged, foreign or newer file."""
    name = _path(path, 'es.load("result.json")')
    try:
        document = _document(name)
        require(
            "checksum" not in document or document["checksum"] == checksum(document["result"]),
            'it is damaged, since its content does not match its checksum. If you edited it, delete the "checksum"',
        )
        with np.errstate(all="ignore"), within():
            return _RESULT.load(document["result"], {})
    except Flaw as flaw:
        raise DataError(f"Cannot load {name}: {flaw}.") from None
    except (RecursionError, MemoryError):
        raise DataError(f"Cannot load {name}: it is too large or too deeply nested.") from None
