// The pieces that the fleet view and the run view share.

function header(view, eyebrow, title, facts) {
  const choices = Object.entries(MEASURES).map(([measure, { label }]) =>
    el("button", { id: `show-${measure}`, ariaPressed: measure === view.measure, onclick: () => view.use(measure) }, label),
  );
  return el(
    "header",
    {},
    el(
      "div.heading",
      {},
      el("p.eyebrow", {}, eyebrow),
      el("h1", {}, title),
      el("p.facts", {}, facts.filter(Boolean).map((fact) => el("span", {}, fact))),
    ),
    el("div.switch", { role: "group", ariaLabel: "Measure" }, choices),
  );
}

function figure(name, label, value, detail, tone) {
  return el(
    tone ? `div.figure.${tone}` : "div.figure",
    { id: `figure-${name}` },
    el("div.label", {}, label),
    el("div.value", {}, value),
    el("div.detail", {}, [detail].flat().filter(Boolean).join(" · ")),
  );
}

const isPartial = (measure, hasCaveat) => hasCaveat("missing") || (measure === "cost" && hasCaveat("unpriced"));

/** The spend and the tail waste of a run or of the fleet, in the chosen measure with the other below it. */
function spendFigures(subject, measure, hasCaveat) {
  const other = measure === "cost" ? "tokens" : "cost";
  const amount = (key, part) => {
    const value = subject[key][part];
    if (value == null) return key === measure ? UNKNOWN : MEASURES[key].absent;
    const { withUnit, short } = MEASURES[key];
    const text = key !== measure ? withUnit(value) : short(value) + (key === "tokens" ? " tokens" : "");
    return key === "cost" && key !== measure && hasCaveat("placeholder") ? `${text} (placeholder)` : text;
  };
  const placeholder = measure === "cost" && hasCaveat("placeholder");
  const qualifier = placeholder ? ", with a placeholder price" : isPartial(measure, hasCaveat) ? ", at least" : "";
  const label = (text, part) => text + (subject[measure][part] == null ? "" : qualifier);
  const share = shareOf(subject[measure]);
  return [
    figure("spend", label("Spend", "spent"), amount(measure, "spent"), amount(other, "spent")),
    figure(
      "tail",
      label("Tail waste", "tail"),
      [amount(measure, "tail"), share != null && el("small", {}, ` ${percent(share)}`)],
      amount(other, "tail") + (shareOf(subject[other]) == null ? "" : `, ${percent(shareOf(subject[other]))}`),
      subject[measure].tail ? "tail" : null,
    ),
  ];
}

const CAVEATS = {
  missing: (where) => `Usage is missing for calls in ${where}. Those calls are left out of tokens and costs.`,
  unpriced: (where) => `A model has no price in ${where}. Costs leave its calls out; see --prices.`,
  placeholder: (where) =>
    `Step lists name no model, so the cost of ${where} is a placeholder of $5 per million tokens; see --price-per-1m.`,
  tiktoken: (where) => `Tokens in ${where} were counted from the text with tiktoken, not reported by the provider.`,
  estimate: (where) => `Tokens in ${where} are estimated from the length of the text.`,
};

function notes(lines) {
  const known = lines.filter(Boolean);
  return known.length > 0 && el("ul.notes", {}, known.map((line) => el("li", {}, line)));
}

function card(title, explanation, aside, ...content) {
  const heading = el("div.heading", {}, el("h2", {}, title), explanation && el("p", {}, explanation));
  return el("section.card", {}, el("div.top", {}, heading, aside), content);
}

const tag = (tone, text) => el(`span.tag.${tone}`, {}, text);
const amountCell = (value, format) => (value == null ? el("span.muted", {}, UNKNOWN) : format(value));
const signalOf = (run) => (run.signal_step == null ? null : kindInWords(run.groups.signal[0]));
