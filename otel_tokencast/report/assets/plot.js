// What the charts share.

const pageStyle = getComputedStyle(document.documentElement);
const COLOR = Object.fromEntries(
  ["ink", "muted", "line", "spend", "tail", "tail-wash", "signal", "stuck", "forecast", "forecast-wash"].map(
    (name) => [name, pageStyle.getPropertyValue(`--${name}`).trim()],
  ),
);
const FONT = { family: pageStyle.fontFamily, size: 12, color: COLOR.ink };

/**
 * Plotly reads tags and entities in every label, so each label goes through here. It also reads %{...}
 * in templates, so no chart uses one.
 */
function plain(text) {
  return visible(text).replace(/\s/g, " ").replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function hoverText(title, ...lines) {
  return [`<b>${plain(clip(title, 60))}</b>`, ...lines.filter(Boolean).map((line) => plain(clip(line, 90)))].join("<br>");
}

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text) {
  ruler.font = `${FONT.size}px ${FONT.family}`;
  return ruler.measureText(visible(text)).width;
}

function fitText(text, width) {
  let length = [...text].length;
  while (length > 2 && textWidth(clip(text, length)) > width) length--;
  return clip(text, length);
}

/** A holder for the figure that `figureFor(width)` returns. drawCharts() draws it once it is in the page. */
function chart(name, description, figureFor, onClick) {
  const holder = el("div.chart", { id: `chart-${name}`, role: "img", ariaLabel: description });
  holder.redraw = async () => {
    const width = holder.clientWidth;
    if (!width || width === holder.drawnWidth) return;
    holder.drawnWidth = width;
    const { traces, layout, buttons } = figureFor(width);
    const base = {
      width,
      font: FONT,
      showlegend: false,
      paper_bgcolor: "white",
      plot_bgcolor: "white",
      hoverlabel: { bgcolor: "white", bordercolor: COLOR.line, font: FONT, align: "left" },
    };
    await Plotly.newPlot(holder, traces, { ...base, ...layout }, {
      displayModeBar: buttons ? "hover" : false,
      modeBarButtons: buttons && [buttons],
      displaylogo: false,
      showTips: false,
      typesetMath: false,
      toImageButtonOptions: { filename: `tokencast-${name}`, scale: 2 },
    });
    holder.on("plotly_click", ({ points }) => onClick(points[0]));
  };
  return holder;
}

const drawCharts = () => Promise.all([...document.querySelectorAll(".chart")].map((holder) => holder.redraw()));

function releaseCharts() {
  for (const holder of document.querySelectorAll(".chart")) Plotly.purge(holder);
}
