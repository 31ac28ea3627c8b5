"""Choose the page for a record, and turn it into files."""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from importlib.resources import files as package_files
from typing import Any

from jinja2 import Environment, StrictUndefined

from samplegd.errors import InputError
from samplegd.report import REPORT, data_pages, fit_pages, model_pages, reproduction_pages
from samplegd.report.canvas import styled
from samplegd.report.parts import Chart, Page, Record
from samplegd.report.wording import typeset

PAGES: dict[str, Callable[[Record], Page]] = {
    "train": model_pages.train,
    "evaluate": model_pages.evaluate,
    "compare": fit_pages.compare,
    "tune": fit_pages.tune,
    "pca": data_pages.pca,
    "sample": data_pages.sample,
    "describe": data_pages.describe,
    "predict": data_pages.predict,
    "generate": data_pages.generate,
    "reproduce": reproduction_pages.reproduce,
}


def files(record: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the page and its figures by file name. A fresh record is read as a stored one is, with null for NaN."""
    text = json.dumps(dict(record), default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    plain = json.loads(text, parse_constant=lambda _: None)
    if plain.get("job") not in PAGES:
        raise InputError(f"There is no report for the job {plain.get('job')!r}.")
    with styled():
        page = PAGES[plain["job"]](plain)
    charts = [item for section in page.sections for item in section.items if isinstance(item, Chart)]
    return {REPORT: _html(page, plain)} | {f"report-{chart.name}.png": chart.png for chart in charts}


def _html(page: Page, record: Record) -> bytes:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"base64": lambda data: b64encode(data).decode(), "cell": typeset}
    environment.tests["chart"] = lambda item: isinstance(item, Chart)
    template = environment.from_string(package_files(__package__).joinpath("page.html").read_text("utf-8"))
    sections = [section for section in page.sections if any(section.items)]
    data = record.get("inputs", {}).get("data")
    return template.render(page=page, sections=sections, job=record["job"], data=data).encode(errors="replace")
