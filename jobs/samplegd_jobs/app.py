"""Turn the jobs' declarations into a Typer application."""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from samplegd import __version__
from samplegd.options import flag
from samplegd_jobs.catalog import JOBS
from samplegd_jobs.job import JSON, LISTS, OUTPUT, Job, Setting

HELP = "Generalized linear models on Parquet that is larger than memory."
EXAMPLES = ("demo", "train sales/ --target revenue --out model", "predict model new_sales/ --out scored")
STATUSES = "Exit status: 0 done, 1 the run failed, 2 the command or the data is at fault, 3 the guard refused a model."
METAVARS = {
    "column": "COL", "columns": "A,B", "text": "TEXT", "texts": "EXPR", "choice": "NAME", "int": "N", "float": "X",
    "alpha": "X", "mapping": "KEY=VALUE",
}  # fmt: skip


class GroupedCommand(TyperCommand):
    """Help in sections. Typer's own sections need Rich's Markdown, whose import takes longer than all the rest."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or OUTPUT, []).append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def build_app() -> typer.Typer:
    app = typer.Typer(
        help=HELP,
        epilog=f"{_examples(EXAMPLES)}\n\n{STATUSES}",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they can show local variables, and so credentials
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_version_option)
    for job in JOBS:
        examples = _examples(f"{job.name} {example}".strip() for example in job.examples)
        short = job.help.partition("\n")[0]
        app.command(job.name, cls=GroupedCommand, help=job.help, short_help=short, epilog=examples)(_command(job))
    return app


def _print_version(wanted: bool | None) -> None:
    if wanted:
        print(f"samplegd {__version__}")
        raise typer.Exit


def _version_option(
    version: Annotated[
        bool | None, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = None,
) -> None:
    """The callback does the work. A default of False would make Typer import its validators for every `--help`."""


def _examples(commands: Iterable[str]) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  samplegd {command}" for command in commands)  # \b stops rewrapping


def _command(job: Job) -> Callable[..., None]:
    """Return the job's Typer command: a function whose signature has one parameter for each setting."""

    def command(config: str | None, **flags: Any) -> None:
        from samplegd_jobs.execute import execute

        raise typer.Exit(execute(job, flags, config))

    config = typer.Option("--config", metavar="FILE", help="A YAML job file with any of these. Flags override it.")
    types = {setting.name: _annotation(setting) for setting in (*job.settings, JSON)}
    command.__annotations__ = types | {"config": Annotated[str | None, config]}
    command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in command.__annotations__]
    )
    return command


def _annotation(setting: Setting) -> Any:
    """Return a setting's type for Typer. Values stay text, or None: the options check them, after the job file."""
    spec, name = setting.spec, flag(setting.name)
    shown: dict[str, Any] = {"help": _help(setting), "show_default": False}
    if setting.positional:
        argument = typer.Argument(metavar=setting.label, rich_help_panel="Arguments", **shown)
        return Annotated[list[str] | None, argument] if spec.kind in LISTS else Annotated[str | None, argument]
    shown["rich_help_panel"] = spec.group
    if spec.kind == "flag":
        return Annotated[bool | None, typer.Option(f"{name}/--no-{name[2:]}", **shown)]
    names = [name.removesuffix("s"), name] if spec.kind == "mapping" else [name]
    option = typer.Option(*names, metavar=setting.metavar or METAVARS[spec.kind], **shown)
    return Annotated[list[str] | None, option] if spec.kind in (*LISTS, "mapping") else Annotated[str | None, option]


def _help(setting: Setting) -> str:
    spec, default = setting.spec, setting.default
    sentences = [spec.help]
    if not all(choice in spec.help for choice in spec.choices):
        sentences.append(f"One of {', '.join(spec.choices)}.")
    if spec.kind == "mapping":
        sentences.append("Repeatable; or a JSON object.")
    if default not in (None, ()) and default is not False:
        sentences.append(f"Default: {'on' if default is True else default}.")
    if setting.required and not setting.positional:
        sentences.append("Required, unless --formula has it." if setting.name == "target" else "Required.")
    return " ".join(sentences)
