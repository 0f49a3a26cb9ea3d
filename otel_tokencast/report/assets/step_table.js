// A run's steps as rows.

const STEP_KINDS = { llm: "LLM", tool: "Tool", entry: "Entry" };
const TEXT_LABELS = {
  llm: { input: "User", output: "Reply" },
  tool: { input: "Arguments", output: "Result" },
  entry: { input: "Arguments", output: "Content" },
};

/** The tone and the words of each thing to say about a step. */
function marksOf(step, run) {
  return [
    step.index === run.signal_step && ["solid", "first signal"],
    step.failed && ["signal", "failed"],
    step.repeated && ["tail", "repeat"],
    step.in_tail && step.kind !== "tool" && ["tail", "tail"],
    step.stuck && ["stuck", "stuck"],
    step.over_budget ? ["signal", "over budget"] : step.forecast_over_budget && ["forecast", "forecast over budget"],
  ].filter(Boolean);
}

function stepTable(run, steps, { measure }) {
  const { exact } = MEASURES[measure];
  const has = (field) => steps.some((step) => step[field] != null);
  const billed = (field, format) => (step) => step.kind !== "tool" && amountCell(step[field], format);
  const forecast = (describe) => (step) => step[`${measure}_forecast`] && describe(...step[`${measure}_forecast`]);
  const hasForecast = has(`${measure}_forecast`);
  const columns = [
    { heading: "Step", class: "number.index", cell: (step) => String(step.index) },
    {
      heading: "Name",
      class: "name",
      cell: (step) => [
        step.kind !== "entry" && el("span.kind", {}, STEP_KINDS[step.kind]),
        el("span", { title: step.name ?? "" }, step.name ?? el("span.muted", {}, "unnamed")),
      ],
    },
    steps.some((step) => step.marks.length) && { heading: "Marks", class: "marks", cell: (step) => step.marks.map((mark) => tag(...mark)) },
    has("offset") && { heading: "Start", class: "number.muted.minor", cell: (step) => `+${elapsed(step.offset)}` },
    has("duration") && { heading: "Took", class: "number.muted.minor", cell: (step) => elapsed(step.duration) },
    { heading: "Tokens", class: "number", cell: billed("tokens", whole) },
    { heading: run.caveats.includes("placeholder") ? "Placeholder cost" : "Cost", class: "number", cell: billed("cost", dollars) },
    hasForecast && {
      heading: "Forecast to come (90%)",
      class: "number",
      cell: forecast((_, low, middle, high) => [exact(middle), el("span.muted", {}, ` (${exact(low)} to ${exact(high)})`)]),
    },
    hasForecast && { heading: "Really came", class: "number", cell: forecast((real) => exact(real)) },
  ].filter(Boolean);
  const row = (step) => el(step.index === run.signal_step ? "tr.signal" : step.in_tail ? "tr.tail" : "tr", { id: `step-${step.index}` });
  return el("div", { id: "steps" }, pagedTable(columns, steps, { first: 300, row, below: stepText }));
}

function stepText(step) {
  const sides = ["input", "output"].filter((side) => step[side] != null);
  const parts = sides.map((side) => [el("dt", {}, TEXT_LABELS[step.kind][side]), el("dd", {}, step[side])]);
  return sides.length > 0 && el("dl", {}, parts);
}
