"""How a job declares its settings, and how flags and a job file become their values."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from samplegd.errors import InputError
from samplegd.options import Options, Spec, chosen, flag

MODEL = "model.json"
OUTPUT = "Output"  # the group of settings in the help
LISTS = ("columns", "texts")
TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class Setting:
    """A flag or an argument, and the job file's key of the same name."""

    name: str
    spec: Spec
    default: Any = None
    required: bool = False
    positional: bool = False
    metavar: str | None = None

    @property
    def label(self) -> str:
        return self.metavar if self.positional and self.metavar else flag(self.name)


JSON = Setting("json", Spec("flag", OUTPUT, "Print the result record, alone, in place of the summary."), False)


@dataclass(frozen=True)
class Job:
    """A subcommand, as its help presents it."""

    name: str
    help: str
    examples: tuple[str, ...]
    settings: tuple[Setting, ...]
    writes: tuple[str, ...] = ()  # of `MODEL` and `REPORT`, those that it publishes beside its record

    def request(self, values: Mapping[str, Any]) -> Request:
        """Return a request with those of `values` that the job takes, and its defaults for the rest."""
        return Request(self, {each.name: values.get(each.name, each.default) for each in (*self.settings, JSON)})


@dataclass(frozen=True)
class Request:
    """A job, and the values of its settings."""

    job: Job
    values: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def build(self, kind: type) -> Any:
        """Return a dataclass of declared options, such as a `Recipe`, which checks its values."""
        return kind(**{field.name: self[field.name] for field in fields(kind) if field.name in self.values})

    @cached_property
    def options(self) -> Options:
        return self.build(Options)


def resolve(job: Job, flags: Mapping[str, Any], config: str | None) -> Request:
    """Return the request that a command makes. Flags override the job file `config`, which overrides the defaults."""
    settings = {setting.name: setting for setting in (*job.settings, JSON)}
    from_file = _read_job_file(config, settings) if config is not None else {}
    from_flags = {name: _parsed(settings[name], value) for name, value in flags.items() if value not in (None, [])}
    if from_flags.keys() & {"cluster", "scheduler"}:  # two ways to say one thing
        from_file = {name: value for name, value in from_file.items() if name not in ("cluster", "scheduler")}
    values = from_file | from_flags
    if "storage_options" in from_file.keys() & from_flags.keys():
        values["storage_options"] = from_file["storage_options"] | from_flags["storage_options"]
    for name, setting in settings.items():
        if setting.required and not (values.get(name) or (name == "target" and values.get("formula"))):
            other = " or --formula" * (name == "target")
            raise InputError(f"{job.name} needs {setting.label}{other}. See: samplegd {job.name} --help")
        if setting.spec.kind in LISTS and setting.spec.choices and name in values:
            values[name] = tuple(chosen(name, value, setting.spec.choices) for value in values[name])
    return job.request(values)


def _parsed(setting: Setting, value: Any) -> Any:
    if setting.spec.kind == "columns":
        return _split(value)
    if setting.spec.kind == "mapping":
        return {name: item for text in value for name, item in _pairs(text).items()}
    return value


def _split(lists: Iterable[str]) -> tuple[str, ...]:
    return tuple(name.strip() for names in lists for name in names.split(",") if name.strip())


def _pairs(text: str) -> dict[str, Any]:
    """Parse `key=value` or a JSON object. The error never quotes the text, since it may be a secret."""
    name, equals, value = text.partition("=")
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
        if name and equals:
            if value.lower() in ("true", "false"):
                return {name: value.lower() == "true"}
            return {name: json.loads(value) if value.startswith("{") else value}
    except ValueError, RecursionError:
        pass
    raise InputError("--storage-option takes key=value, or a JSON object.")


def _read_job_file(path: str, settings: Mapping[str, Setting]) -> dict[str, Any]:
    """Return a job file's values, each in the shape that its flag would give."""
    from samplegd.common.yaml_file import read_settings

    textual = [name for name, each in settings.items() if each.spec.kind in ("text", "column", "choice", "int", *LISTS)]
    values = read_settings(path, settings, textual)
    for name, value in values.items():
        kind = settings[name].spec.kind
        if kind in LISTS and isinstance(value, str):
            value = _split([value]) if kind == "columns" else [value]
        if kind == "flag":
            value = TRUTHS.get(str(value).lower(), value)
        if problem := _wrong_shape(kind, value):
            raise InputError(f"{path}: {name} must be {problem}.")
        values[name] = value
    return values


def _wrong_shape(kind: str, value: Any) -> str | None:
    """Return what a value of this kind must be, or None if `value` is that."""
    if kind in LISTS:
        texts = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
        return None if texts else "a list of texts"
    if kind == "mapping":
        return None if isinstance(value, dict) else "a mapping of names to values"
    if kind == "flag":
        return None if isinstance(value, bool) else "true or false"
    return "a single value" if isinstance(value, list | dict) else None
