// The view of all runs.

function fleetView(view, notice) {
  const { data, measure } = view;
  const { fleet, sources } = data;
  const count = (name) => fleet.counts[name] ?? 0;
  const ofRuns = (name) => [whole(count(name)), el("small", {}, ` ${percent(count(name) / fleet.runs)}`)];
  const list = runList(view);
  const period = fleet.period && [...new Set(fleet.period.map((time) => moment(time, 16)))].join(" to ");
  document.title = `Agent spend report: ${counted(fleet.runs, "run")}`;
  return [
    header(view, "Agent spend report", `Where the money went in ${counted(fleet.runs, "run")}`, [
      period && `${period} UTC`,
      sources.length > 3 ? counted(sources.length, "file") : sources.join(", "),
    ]),
    el(
      "div.figures",
      {},
      spendFigures(fleet, measure, count),
      figure(
        "exceeded",
        "Runs over the threshold",
        count("measured") ? ofRuns("exceeded") : UNKNOWN,
        `more than ${percent(data.threshold)} of tokens in the tail`,
      ),
      data.watches_stuck &&
        figure(
          "stuck",
          "Stuck runs",
          ofRuns("stuck"),
          `${whole(count("ended_stuck"))} still stuck at the end`,
          count("stuck") ? "stuck" : null,
        ),
      budgetInWords(data) && figure("budget", "Runs over budget", ofRuns("over_budget"), budgetInWords(data)),
    ),
    notes([
      notice,
      data.runs.length < fleet.runs &&
        `The figures and charts cover all ${whole(fleet.runs)} runs, but the page has room to list only the ` +
          `${whole(data.runs.length)} with the most tail tokens. To open another, report on fewer files.`,
      ...Object.entries(CAVEATS).map(([name, sentence]) => count(name) && sentence(counted(count(name), "run"))),
      data.text && "This page includes prompt and result text.",
    ]),
    el("p.legend", {}, el("span.key.tail", {}, "Tail waste"), el("span.key.spend", {}, "Other spend")),
    el(
      "div.grid",
      {},
      Object.keys(BREAKDOWNS).map((key) => key in fleet.breakdowns && breakdownCard(view, key, list.pick)),
    ),
    list.element,
  ];
}

function budgetInWords({ budget }) {
  const limits = Object.entries(budget).filter(([, limit]) => limit != null);
  return limits.length > 0 && `${limits.map(([key, limit]) => MEASURES[key].withUnit(limit)).join(" or ")} a run`;
}
