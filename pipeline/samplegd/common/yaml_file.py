"""Read a settings file, and name the file and the line or key when it is wrong."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from samplegd.errors import InputError, nearest

MOST_BYTES = 2**20  # of the file, and of its values once every alias is written out
DEEPEST = 20
_LINE_START = re.compile(rb"^(?:[ -]|\xc2\xa0)*(?:[\w-]+:(?: |\xc2\xa0)*)?", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Reads `0123` and `12:00:00` as text. YAML 1.1 takes them for numbers in bases 8 and 60, which nobody means."""

    def construct_yaml_int(self, node: yaml.ScalarNode) -> Any:
        return node.value if re.search(r"^[-+]?0[\d_]|:", node.value) else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)


def read_settings(path: str, known: Collection[str], verbatim: Collection[str] = ()) -> dict[str, Any]:
    """Return the file's keys that have a value. Those in `verbatim` stay text: a column named `no` is not false."""
    settings: dict[str, Any] = {}
    for key, typed, text in _entries(path):
        name, where = re.sub(r"[-\s]", "_", str(key.value).lstrip("-").lower()), _line(path, key.start_mark)
        if name not in known:
            raise InputError(f"{where}: unknown key {key.value!r:.80}. {nearest(name[:80], known)}")
        if name in settings:
            raise InputError(f"{where}: the key {key.value!r} is given twice.")
        settings[name] = text if name in verbatim and typed is not None else typed
    return {name: value for name, value in settings.items() if value is not None}


def _entries(path: str) -> list[tuple[yaml.Node, Any, Any]]:
    """Return each key of the file, with its value as YAML types it and as it is written."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise InputError(f"{path} is too large for a settings file: the limit is 1 MiB.")
        # Text copied from a web page has no-break spaces where YAML needs plain ones.
        root = yaml.compose(_LINE_START.sub(lambda start: start[0].replace(b"\xc2\xa0", b" "), content), _Loader)
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} must hold lines of the form `key: value`.")
        _check(path, root, MOST_BYTES, DEEPEST)
        typed, text = _Loader("").construct_document, yaml.BaseLoader("").construct_document
        return [(key, typed(value), text(value)) for key, value in root.value]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except RecursionError:
        raise InputError(f"{path} is nested more than {DEEPEST} deep.") from None
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a credential
        raise InputError(f"{_line(path, error.problem_mark)} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # also a value that belies its tag
        raise InputError(f"{path} is not valid YAML in UTF-8: {str(error).splitlines()[0]}.") from None


def _check(path: str, node: yaml.Node, room: int, depth: int) -> int:
    """Refuse repeated keys, and values that aliases make deep or large. Return what `node` leaves of `room` bytes."""
    if depth < 0:
        raise InputError(f"{path} is nested more than {DEEPEST} deep.")
    if room < 0:
        raise InputError(f"{path} is too large for a settings file once its aliases are written out.")
    if isinstance(node, yaml.ScalarNode):
        return room - len(node.value) - 1
    children = node.value
    if isinstance(node, yaml.MappingNode):
        children, seen = [each for pair in node.value for each in pair], set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{_line(path, key.start_mark)}: a key must be a name.")
            if key.value in seen:
                raise InputError(f"{_line(path, key.start_mark)}: the key {key.value!r:.80} is given twice.")
            seen.add(key.value)
    for child in children:
        room = _check(path, child, room, depth - 1)
    return room - 1


def _line(path: str, mark: Any) -> str:
    return f"{path}, line {mark.line + 1}" if mark else path
