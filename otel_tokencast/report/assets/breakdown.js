// Spend and tail waste by one property, as bars.

const BREAKDOWNS = {
  agent: { title: "Agent", explanation: "Each run counts for its outermost agent." },
  model: { title: "Model", explanation: "Each LLM call counts for its model." },
  tool: { title: "Tool", explanation: "Each LLM call counts for the tool results it reads." },
  signal: { title: "First signal", explanation: "Each run counts for the kind of its first signal.", ours: true },
  signal_tool: { title: "Tool of the first signal", explanation: "Runs whose tail began at this tool.", order: "tail" },
  stuck: { title: "Kind of stuck", explanation: "Runs that were ever stuck, by their last verdict.", ours: true },
};
const FIRST_BARS = 6;
const MOST_BARS = 100;
const BAR_PITCH = 39;

const groupLabel = (key, name) => (BREAKDOWNS[key].ours ? kindInWords(name) : name);

function breakdownCard(view, key, onPick) {
  const { measure, expanded } = view;
  const { title, explanation, order = "spent" } = BREAKDOWNS[key];
  const groups = view.data.fleet.breakdowns[key]
    .map((group) => ({ name: group.name, label: groupLabel(key, group.name), runs: group.runs, ...group[measure] }))
    .sort((a, b) => by((group) => group[order])(a, b) || b.runs - a.runs);
  const bars = folded(groups, expanded.has(key) ? MOST_BARS : FIRST_BARS);
  const toggle = () => {
    if (!expanded.delete(key)) expanded.add(key);
    view.refresh();
  };
  const description = bars.map((bar) => `${bar.label}: ${barFigures(bar, measure)}`).join("; ");
  return card(
    `By ${title.toLowerCase()}`,
    explanation,
    groups.length > FIRST_BARS &&
      el("button.link", { id: `expand-${key}`, onclick: toggle }, expanded.has(key) ? "Fewer" : "More"),
    chart(key, description, (width) => barFigure(bars, measure, width), (point) => {
      const { name } = bars[point.pointIndex];
      return name == null ? expanded.has(key) || toggle() : onPick({ key, name });
    }),
  );
}

function folded(groups, count) {
  if (groups.length <= count) return groups;
  const rest = groups.slice(count - 1);
  const sum = (part) => rest.reduce((total, group) => (group[part] == null ? total : total + group[part]), null);
  return [...groups.slice(0, count - 1), { label: `${whole(rest.length)} others`, spent: sum("spent"), tail: sum("tail") }];
}

function barFigures(bar, measure) {
  const { short, absent } = MEASURES[measure];
  if (bar.spent == null) return absent;
  return bar.tail ? `${short(bar.tail)} tail of ${short(bar.spent)}` : short(bar.spent);
}

function barFigure(bars, measure, width) {
  const { withUnit } = MEASURES[measure];
  const hover = bars.map((bar) =>
    hoverText(
      bar.label,
      `Spend: ${withUnit(bar.spent)}`,
      `Tail waste: ${withUnit(bar.tail)}${shareOf(bar) == null ? "" : ` (${percent(shareOf(bar))})`}`,
      bar.runs && `In ${counted(bar.runs, "run")}; click to list them`,
    ),
  );
  const longest = Math.max(...bars.map((bar) => bar.spent ?? 0)) || 1;
  const trace = (name, color, value) => ({
    name,
    type: "bar",
    orientation: "h",
    x: bars.map(value),
    y: bars.map((_, row) => row),
    width: 0.26,
    marker: { color, cornerradius: 2 },
    hoverinfo: "skip",
  });
  const annotations = bars.flatMap((bar, row) => {
    const figures = barFigures(bar, measure);
    const above = { xref: "paper", y: row, yshift: 7, yanchor: "bottom", showarrow: false, borderpad: 0 };
    return [
      { ...above, x: 0, xanchor: "left", text: plain(fitText(bar.label, width - textWidth(figures) - 16)) },
      { ...above, x: 1, xanchor: "right", text: plain(figures), font: { color: COLOR.muted } },
    ];
  });
  return {
    traces: [
      { ...trace("track", "#f1f3f6", () => longest), hoverinfo: "text", hovertext: hover },
      trace("spend", COLOR.spend, (bar) => bar.spent),
      trace("tail", COLOR.tail, (bar) => bar.tail),
    ],
    layout: {
      height: bars.length * BAR_PITCH,
      margin: { l: 0, r: 0, t: 0, b: 0 },
      barmode: "overlay",
      hovermode: "y",
      dragmode: false,
      xaxis: { visible: false, fixedrange: true, range: [0, longest] },
      yaxis: { visible: false, fixedrange: true, range: [bars.length - 0.75, -0.75] },
      annotations,
    },
  };
}
