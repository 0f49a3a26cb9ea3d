"""Calibration and error plots of the forecasts after each call, as one page that needs no network."""

from collections.abc import Mapping
from html import escape

import numpy as np
from plotly import colors, subplots

from otel_tokencast.training.rows import Floats
from otel_tokencast.training.scoring import Comparison

_MOST_SOURCES = 10
_STAGES, _FORECAST_BINS = 5, 8
_TITLES = (
    "Calibration: what was left, against what was forecast",
    "Calibration: coverage of the 90% interval",
    "Error: mean absolute, with the history median dotted",
    "Error: forecast as a multiple of what was left",
)
_GUIDE = {"color": "#777", "dash": "dash", "width": 1}
_MULTIPLES = (0.01, 0.1, 0.25, 0.5, 1, 2, 4, 10, 100)


def _by_stage(comparison: Comparison, values: Floats) -> dict[str, Floats]:
    stage = np.ceil(comparison.progress * _STAGES - 1e-9).astype(int)
    weights = np.bincount(stage, comparison.weights)
    reached = np.flatnonzero(weights)
    return {
        "x": reached / _STAGES,
        "y": np.bincount(stage, comparison.weights * values)[reached] / weights[reached],
    }


def plots_page(comparisons: Mapping[str, Comparison]) -> str:
    figure = subplots.make_subplots(2, 2, subplot_titles=_TITLES, vertical_spacing=0.16)
    sources = sorted(comparisons, key=lambda source: -comparisons[source].runs)[:_MOST_SOURCES]
    extent: list[float] = []
    for source, colour in zip(sources, colors.qualitative.D3, strict=False):
        comparison = comparisons[source]
        actual, (low, forecast, high) = comparison.actual, comparison.forecast
        # Plotly reads tags in a name as markup.
        named = {
            "name": escape(source[:60], quote=False),
            "legendgroup": escape(source),
            "marker_color": colour,
        }
        unlisted = named | {"showlegend": False}
        going = np.flatnonzero((forecast > 0) & (actual > 0))
        bins = [
            rows for rows in np.array_split(going[np.argsort(forecast[going])], _FORECAST_BINS) if len(rows)
        ]
        medians = [[float(np.median(values[rows])) for rows in bins] for values in (forecast, actual)]
        extent += medians[0]
        figure.add_scatter(x=medians[0], y=medians[1], row=1, col=1, **unlisted)
        figure.add_scatter(**_by_stage(comparison, (low <= actual) & (actual <= high)), row=1, col=2, **named)
        for middle, dash in ((forecast, "solid"), (comparison.baseline[1], "dot")):
            figure.add_scatter(
                **_by_stage(comparison, abs(middle - actual)), line_dash=dash, row=2, col=1, **unlisted
            )
        shares = np.linspace(0.01, 0.99, 50)
        multiples = np.quantile(forecast[going] / actual[going], shares) if len(going) else []
        figure.add_scatter(x=multiples, y=shares, mode="lines", row=2, col=2, **unlisted)
    ends = [min(extent, default=1), max(extent, default=1)]
    figure.add_scatter(
        x=ends, y=ends, mode="lines", line=_GUIDE, showlegend=False, hoverinfo="skip", row=1, col=1
    )
    figure.add_hline(0.9, line=_GUIDE, row=1, col=2)
    share_of_run = {"title": "share of the run's calls made", "tickformat": ".0%"}
    shown = f": the {len(sources)} agents with the most runs" if len(sources) < len(comparisons) else ""
    figure.update_layout(
        template="plotly_white",
        title=f"Remaining tokens after each call{shown}",
        height=860,
        xaxis={"title": "forecast tokens, median of a bin", "type": "log"},
        yaxis={"title": "actual tokens, median", "type": "log"},
        xaxis2=share_of_run,
        yaxis2={"title": "covered", "tickformat": ".0%", "range": [0, 1.02]},
        xaxis3=share_of_run,
        yaxis3={"title": "tokens", "type": "log"},
        xaxis4={"title": "forecast / actual, where neither is 0", "type": "log", "tickvals": _MULTIPLES},
        yaxis4={"title": "share of calls at or below", "tickformat": ".0%"},
    )
    page: str = figure.to_html(include_plotlyjs=True, div_id="plots", config={"displaylogo": False})
    return page
