"""What most jobs do first: open the data and survey it, through `--state` if there is one."""

from functools import partial
from typing import Any

from samplegd.data.listing import Listing, is_path, list_files, paths_in
from samplegd.data.opening import open_source
from samplegd.data.outputs import refuse_inside
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.fit.anchors import Anchors
from samplegd.fit.staged import NEAR_ENOUGH
from samplegd.options import ColumnOptions, FamilyOptions, ModelOptions, Options, SamplingOptions, SplitOptions
from samplegd.state.footers import open_with_state
from samplegd.state.surveyor import CachingSurveyor
from samplegd.survey.plan import Needs
from samplegd.survey.study import Study
from samplegd.survey.surveyor import Surveyor

# How closely the sample's moments are matched. A correction makes up for whatever is left.
MATCH_ALONE, MATCH_BEFORE_CORRECTION = 1e-9, 2e-3


def study_to_fit(data: Any, options: Options, runner: Runner, **wanted: bool) -> Study:
    """Survey `data` for a fit: in stages and with candidate rows, unless the fit will use no sample.

    `wanted` holds fields of `Needs` that say which rows to keep.
    """
    if options.target is None:
        raise InputError("--target is needed: name the column to predict, or put it on the left of --formula.")
    if options.method == "full" and options.alpha != "cv":
        return study(data, options, runner)
    anchors = Anchors(options.part(ModelOptions), options.has_offsets)
    tol = options.tol if options.correct and options.method == "sample" else NEAR_ENOUGH
    return study(data, options, runner, candidates=True, anchors=anchors, corrected=options.correct, tol=tol, **wanted)


def refuse_groupings(job: str, options: Options) -> None:
    """Refuse what only `train` serves."""
    if options.absorbs or options.shrinks:
        raise InputError(f"{job} is about samples, and absorbed or shrunk effects need all the rows. Use train.")
    if options.cluster_by:
        raise InputError(f"{job} does not cluster standard errors. Use train with --cluster-by.")


def study(data: Any, options: Options, runner: Runner, **wanted: Any) -> Study:
    """Survey `data`. `wanted` holds the fields of `Needs` that the options do not settle."""
    if (options.absorbs or options.shrinks) and (wanted or options.target is None or options.method != "full"):
        refuse_groupings("This job", options)
    needs = Needs(
        options.part(ColumnOptions),
        options.part(SplitOptions),
        options.part(FamilyOptions),
        options.part(SamplingOptions),
        folds=options.folds if options.alpha == "cv" else 1,
        exact_moments=options.project or options.state is not None,
        **wanted,
    )
    if options.state is None:
        return Surveyor(partial(open_source, data, options, runner), needs, runner).study()
    if is_path(data):
        refuse_inside(options.state, paths_in(data), "--state", options.storage_options)
        data = list_files(data, options.storage_options, options.snapshot)
    if not isinstance(data, Listing):
        raise InputError("--state needs the path of Parquet files, and serves train, pca and sample.")
    data, source = open_with_state(data, options, runner, options.state, options.target)
    any_sample = options.correct and not options.sample_size
    return CachingSurveyor(data, source, needs, runner, options.state, options.storage_options, any_sample).study()
