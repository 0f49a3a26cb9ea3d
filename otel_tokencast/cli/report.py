import os
import shutil
from contextlib import closing
from pathlib import Path

import click

from otel_tokencast.cli.inputs import paths_argument, runs_from
from otel_tokencast.cli.options import config_options
from otel_tokencast.cli.terminal import BadInput, counted, echo, note
from otel_tokencast.config import Config
from otel_tokencast.forecast.interface import Forecaster
from otel_tokencast.forecast_setup import load_or_explain
from otel_tokencast.report.facts import TEXT_LENGTH
from otel_tokencast.report.fleet import Fleet
from otel_tokencast.report.page import render


@click.command()
@paths_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(readable=False),
    default="tokencast-report.html",
    show_default=True,
    metavar="FILE",
    help="Where to write the page, or - for standard output.",
)
@config_options
@click.option(
    "--include-text",
    is_flag=True,
    help=f"Include prompts, replies, tool arguments and results, up to {TEXT_LENGTH:,} characters of each.",
)
@click.option(
    "--forecast-model",
    type=click.Path(exists=True, dir_okay=False),
    help="A trained forecaster, in place of the bundled one.",
)
@click.option("--no-forecast", is_flag=True, help="Leave the forecast out, which is quicker.")
def report(
    paths: tuple[str, ...],
    output: str,
    config: Config,
    include_text: bool,
    forecast_model: str | None,
    no_forecast: bool,
) -> None:
    """Show where the money went, in one HTML page that works offline.

    FILE is a file, a folder, or - for standard input, in any format that probe reads.

    Exits 0 once the page is written, whatever it shows, and 2 for bad usage or input.
    """
    if no_forecast and forecast_model:
        raise BadInput("--forecast-model has no use with --no-forecast")
    if output != "-":
        _check_output(output, paths)
    forecaster = None if no_forecast else _forecaster(forecast_model)

    fleet = Fleet()
    with closing(runs_from(paths, config, forecaster=forecaster, text=include_text)) as runs:
        for run in runs:
            fleet.add(run)
    page = render(fleet, config, text=include_text)

    if output == "-":
        echo(page)
    else:
        _check_output(output, tuple(fleet.sources))  # a folder's files are known only now
        _write(output, page)
        note(f"Wrote {output}: {counted(fleet.runs, 'run')}, {len(page) / 1e6:.1f} MB.")
    if (listed := len(fleet.listed)) < fleet.runs:
        note(
            f"Warning: the totals and charts cover all {fleet.runs:,} runs, but the page has room to list "
            f"only the {listed:,} with the most tail tokens. To open another, report on fewer files."
        )


def _forecaster(path: str | None) -> Forecaster | None:
    try:
        # Without learning, a run's band owes nothing to the runs read with it, which may be later ones.
        return load_or_explain(path, learn=False)
    except ValueError as error:
        raise BadInput(error) from None


def _check_output(output: str, inputs: tuple[str, ...]) -> None:
    """Refuse before a long read what can be seen to fail."""
    if os.path.isdir(output or "."):
        raise BadInput(f"cannot write {output}: it is a folder; name a file")
    if not os.path.isdir(folder := os.path.dirname(output) or "."):
        raise BadInput(f"cannot write {output}: there is no folder {folder}")
    if os.path.isfile(output) and any(os.path.isfile(p) and os.path.samefile(p, output) for p in inputs):
        raise BadInput(f"cannot write {output}: it is one of the files to read")


def _write(output: str, page: str) -> None:
    """A reader, or a crash, finds the old page or the new one and never a part."""
    try:
        if os.path.exists(output) and not os.path.isfile(output):  # a device or a pipe is not to be replaced
            Path(output).write_bytes(page.encode())
            return
        target = Path(os.path.realpath(output))
        draft = target.with_name(f".tokencast-report-{os.getpid()}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(page.encode())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {output}: {error.strerror}") from None
