// The view of one run.

function stepsFrom(columns, run) {
  const fields = Object.entries(columns);
  return (columns.index ?? []).map((_, position) => {
    const step = Object.fromEntries(fields.map(([field, values]) => [field, values[position]]));
    return Object.assign(step, { marks: marksOf(step, run) });
  });
}

function runView(view, run, columns) {
  const { data, measure } = view;
  const steps = stepsFrom(columns, run);
  const fromSteps = steps.reduce((sum, step) => sum + (step.tokens ?? 0), 0);
  document.title = `${clip(visible(run.agent), 60)}: agent run report`;
  return [
    header(view, data.fleet.runs > 1 ? el("a", { href: "#" }, "← All runs") : "Agent run report", run.trace ? run.agent : run.source, [
      run.started && `${moment(run.started)} UTC`,
      run.started && elapsed(run.duration),
      run.llm_calls != null && counted(run.llm_calls, "LLM call"),
      run.tool_calls != null && counted(run.tool_calls, "tool call"),
      run.trace && ["trace ", el("code", {}, run.trace)],
      run.trace ? run.source : "a step list",
    ]),
    el(
      "div.figures",
      {},
      spendFigures(run, measure, (name) => run.caveats.includes(name)),
      signalFigure(run),
      data.watches_stuck && stuckFigure(run, steps),
      budgetInWords(data) && budgetFigure(run, data),
    ),
    notes([
      ...run.caveats.map((name) => CAVEATS[name]("this run")),
      (run.tokens.spent ?? 0) !== fromSteps && "Usage was reported for a whole agent, so the steps do not add up to the run's total.",
      data.text && "This page includes prompt and result text.",
    ]),
    steps.length > 0 && [timelineCard(view, run, steps), card("Steps", stepsInWords(run, data), null, stepTable(run, steps, view))],
  ];
}

function signalFigure(run) {
  if (!signalOf(run)) return figure("signal", "First signal", "None", "so there is no tail");
  const where = [`step ${run.signal_step}`, ...run.groups.signal_tool.map((tool) => clip(tool, 60))];
  return figure("signal", "First signal", signalOf(run), where, "signal");
}

function stuckFigure(run, steps) {
  if (!run.stuck) return figure("stuck", "Stuck", "No", steps[0]?.kind === "entry" ? "not at its end" : "at no step");
  const from = steps.find((step) => step.stuck);
  const label = (run.stuck.lasted ? "Ended stuck" : "Was stuck") + (from ? `, first at step ${from.index}` : "");
  return figure("stuck", label, kindInWords(run.stuck.kind), run.stuck.reason, "stuck");
}

function budgetFigure(run, data) {
  const unsure = run.caveats.includes("missing") || (data.budget.cost != null && run.caveats.includes("unpriced"));
  const verdict = run.over_budget ? "Exceeded" : unsure ? UNKNOWN : "Kept";
  return figure("budget", "Budget", verdict, budgetInWords(data), run.over_budget ? "signal" : null);
}

function stepsInWords(run, data) {
  const sentences = [
    run.exceeded && `The tail holds ${percent(run.ratio)} of the tokens, over the threshold of ${percent(data.threshold)}.`,
    run.tokens.tail > 0 && run.new_token_ratio != null && run.new_token_ratio !== run.ratio &&
      `Without the context that each call reads again, it holds ${percent(run.new_token_ratio)}.`,
    run.signal_span && run.started && `The first signal is span ${run.signal_span}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function timelineCard(view, run, steps) {
  const { measure } = view;
  const forecasts = forecastsOf(run, steps, measure);
  const held = forecasts.filter((forecast) => forecast.held).length;
  const measured = steps.some((step) => step[measure] != null);
  const explanation = forecasts.length
    ? `The forecast's band held the real total after ${whole(held)} of ${counted(forecasts.length, "LLM call")}.`
    : !measured
      ? `No step has ${measure === "cost" ? "a known cost" : "known tokens"}.`
      : steps[0].kind === "entry"
        ? "A step list has no forecast. Its tail is the entries from the first signal on."
        : "This run has no forecast.";
  const keys = [
    measured && ["total", "Spent so far"],
    forecasts.length && ["forecast", "Forecast total, 90% band"],
    steps.some((step) => step.in_tail) && ["tail", "Tail"],
    steps.some(MARKERS.failed.when) && ["failed", "Failed"],
    steps.some(MARKERS.repeated.when) && ["repeated", "Repeat"],
  ].filter(Boolean);
  const showStep = ({ x }) => document.getElementById(`step-${x}`)?.scrollIntoView({ behavior: "smooth", block: "center" });
  return card(
    "Timeline",
    explanation,
    el("p.legend", {}, keys.map(([look, text]) => el(`span.key.${look}`, {}, text))),
    chart("timeline", "Spend along the steps, which the table below lists", (width) => timelineFigure(run, steps, view, width), showStep),
  );
}
