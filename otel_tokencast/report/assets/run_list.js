// The table of runs, with its search, filter and order.

function runColumns({ data, measure }) {
  const { exact } = MEASURES[measure];
  const starred = (run) => (value) => exact(value) + (measure === "cost" && run.caveats.includes("placeholder") ? "*" : "");
  const amount = (heading, part) => ({
    heading,
    class: "number",
    key: (run) => run[measure][part],
    cell: (run) => amountCell(run[measure][part], starred(run)),
  });
  return [
    {
      heading: "Run",
      class: "name",
      ascending: true,
      key: (run) => run.agent.toLowerCase(),
      cell: (run) => [
        el("a", { href: `#run=${run.id}`, title: run.agent }, run.agent),
        el("span.id", {}, run.trace ? run.trace.slice(-8) : run.source),
      ],
    },
    data.fleet.period && {
      heading: "Started",
      class: "muted.minor",
      key: (run) => run.started,
      cell: (run) => run.started && moment(run.started, 16),
    },
    { heading: "Steps", class: "number.minor", key: (run) => run.steps, cell: (run) => whole(run.steps) },
    amount("Spend", "spent"),
    amount("Tail waste", "tail"),
    { heading: "Share", class: "number", key: (run) => shareOf(run[measure]), cell: (run) => shareCell(shareOf(run[measure])) },
    {
      heading: "First signal",
      class: "name",
      ascending: true,
      key: signalOf,
      cell: (run) =>
        signalOf(run)
          ? [signalOf(run), el("span.muted", {}, ` at ${run.signal_step}`), run.groups.signal_tool.map((tool) => el("span.id", {}, tool))]
          : el("span.muted", {}, "none"),
    },
    { heading: "Alerts", key: (run) => alertsOf(run).length, cell: (run) => alertsOf(run).map((alert) => tag(...alert)) },
  ].filter(Boolean);
}

function shareCell(share) {
  if (share == null) return amountCell(null);
  const part = el("span");
  part.style.width = percent(Math.max(share, 0)).replace("<", "");
  return [percent(share), el("span.meter.minor", {}, part)];
}

function alertsOf(run) {
  const stuck = run.stuck && ["stuck", run.stuck.lasted ? "ended stuck" : "was stuck"];
  return [stuck, run.over_budget && ["signal", "over budget"]].filter(Boolean);
}

function matches(run, words) {
  run.searchText ??= [run.id, run.trace, run.source, signalOf(run), alertsOf(run), Object.values(run.groups)]
    .flat(2)
    .join("\n")
    .toLowerCase();
  return words.every((word) => run.searchText.includes(word));
}

function runList(view) {
  const { data, list } = view;
  const columns = runColumns(view);
  const results = el("div", { id: "runs" });
  const search = el("input", {
    type: "search",
    placeholder: "Search agent, model, tool, trace id",
    ariaLabel: "Search runs",
    value: list.search,
    oninput: () => update({ search: search.value }),
  });
  const filter = el("span");

  function heading(column) {
    const active = column.heading === list.order;
    const onclick = () => {
      update({ order: column.heading, descending: active ? !list.descending : !column.ascending });
      results.querySelector("[aria-sort] button")?.focus();
    };
    const sorted = active ? (list.descending ? "descending" : "ascending") : null;
    return { ...column, sorted, heading: el("button", { onclick }, column.heading) };
  }

  function update(change) {
    const { group, order, descending } = Object.assign(list, change);
    const words = list.search.toLowerCase().split(/\s+/);
    const runs = data.runs
      .filter((run) => (!group || run.groups[group.key].includes(group.name)) && (!list.search || matches(run, words)))
      .sort(by(columns.find((column) => column.heading === order).key, descending));
    const label = group && `${BREAKDOWNS[group.key].title}: ${clip(groupLabel(group.key, group.name), 40)} ×`;
    fill(filter, group && el("button.chip", { title: "Remove this filter", onclick: () => update({ group: null }) }, label));
    const row = (run) => el("tr.opens", { onclick: (event) => event.target.closest("a") || (location.hash = `run=${run.id}`) });
    fill(results, runs.length ? pagedTable(columns.map(heading), runs, { first: 15, row }) : el("p.empty", {}, "No run matches."));
  }

  update({});
  const placeholder = view.measure === "cost" && data.fleet.counts.placeholder;
  const explanation = `Open a run for its timeline.${placeholder ? " * marks a placeholder price." : ""}`;
  const element = card("Most wasteful runs", explanation, el("div.controls", {}, filter, search), results);
  const pick = (group) => {
    update({ group });
    element.scrollIntoView({ behavior: "smooth" });
  };
  return { element, pick };
}
