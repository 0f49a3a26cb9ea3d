// Unpacks the page's blocks, and shows the view that the address names.

const main = document.querySelector("main");

function unpack(id) {
  const packed = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(packed.length);
  for (let position = 0; position < packed.length; position++) bytes[position] = packed.charCodeAt(position);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).text();
}

/** Dollars, unless most tokens have no real price. */
function fittingMeasure({ fleet }, run) {
  if (run) return run.cost.spent == null || run.caveats.includes("placeholder") ? "tokens" : "cost";
  const priced = (fleet.breakdowns.model ?? []).filter((model) => model.cost.spent != null);
  const pricedTokens = priced.reduce((sum, model) => sum + model.tokens.spent, 0);
  const placeholders = fleet.counts.placeholder ?? 0;
  return pricedTokens * 2 > fleet.tokens.spent && placeholders * 2 < fleet.runs ? "cost" : "tokens";
}

function start(data) {
  let chosenMeasure = null;
  let fleetScroll = 0;
  let latest = 0;
  let shownRun;
  const view = {
    data,
    expanded: new Set(),
    list: { search: "", group: null, order: "Tail waste", descending: true },
    refresh: () => show().catch(fail),
    use(measure) {
      chosenMeasure = measure;
      view.refresh();
    },
  };

  async function show() {
    const turn = ++latest;
    main.ariaBusy = true;
    const wanted = new URLSearchParams(location.hash.slice(1)).get("run");
    const found = wanted && (data.runs.find((run) => run.id === wanted) ?? data.runs.find((run) => run.trace === wanted));
    const run = found || (data.fleet.runs === 1 ? data.runs[0] : null);
    const columns = run && JSON.parse(await unpack(`steps-${run.place[0]}`))[run.place[1]];
    if (turn !== latest) return;

    if (shownRun === null) fleetScroll = scrollY;
    const scroll = run === shownRun ? scrollY : run ? 0 : fleetScroll;
    const focused = document.activeElement?.id;
    shownRun = run;
    view.measure = chosenMeasure ?? fittingMeasure(data, run);
    releaseCharts();
    fill(main, run ? runView(view, run, columns) : fleetView(view, wanted && `This page lists no run ${clip(wanted, 64)}.`));
    await drawCharts();
    scrollTo(0, scroll);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    main.ariaBusy = turn !== latest;
  }

  history.scrollRestoration = "manual";
  addEventListener("hashchange", view.refresh);
  new ResizeObserver(() => requestAnimationFrame(drawCharts)).observe(main);
  return show();
}

function fail(error) {
  fill(main, notes([`This page could not be drawn: ${error}. It needs a browser from mid-2023 or later.`]));
  main.ariaBusy = false;
  throw error;
}

try {
  const [library, data] = await Promise.all([unpack("library"), unpack("data")]);
  document.head.append(el("script", { text: library }));
  await start(JSON.parse(data));
} catch (error) {
  fail(error);
}
