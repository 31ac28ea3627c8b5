"""Read a settings file, and name the file and the line or key when it is wrong."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from samplegd.errors import InputError, nearest


def read_settings(path: str, known: Collection[str], verbatim: Collection[str] = ()) -> dict[str, Any]:
    """The file's keys that have a value. Those in `verbatim` stay text: a column named `no` is not false."""
    try:
        content = Path(path).expanduser().read_bytes()
        typed, text, node = yaml.safe_load(content), yaml.load(content, yaml.BaseLoader), yaml.compose(content)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a credential
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML in UTF-8: {str(error).splitlines()[0]}.") from None
    if node is None or not isinstance(typed, dict):
        raise InputError(f"{path} must hold lines of the form `key: value`.")
    settings: dict[str, Any] = {}
    for key, _ in node.value:
        name, where = str(key.value).replace("-", "_"), f"{path}, line {key.start_mark.line + 1}"
        if name not in known:
            raise InputError(f"{where}: unknown key {key.value!r}. {nearest(name, known)}")
        if name in settings:
            raise InputError(f"{where}: the key {key.value!r} is given twice.")
        settings[name] = text[key.value] if name in verbatim and typed[key.value] is not None else typed[key.value]
    return {name: value for name, value in settings.items() if value is not None}
