// Fits A4 and Letter. Paper has no width to measure until it is too late to redraw.
const PRINT_WIDTH = 680;
const PRINT_COLOURS = { ink: "#1b2129", muted: "#59636f", rule: "#dde2e8", panel: "#f4f6f8" };
// Symbols tell the series apart in grey print.
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "cross", "x"];
let printing = false;

function colour(name) {
  if (printing && name in PRINT_COLOURS) return PRINT_COLOURS[name];
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

// Plotly reads tags, links among them, and %{...} in its labels.
function inert(text) {
  return text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
}

// Plotly's own ticks on a log axis collide. These are the finest round values that have room.
function ticks(low, high, room) {
  const ladders = [[1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8], [1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1]];
  const ladder = ladders.find((steps) => steps.length * (high - low) <= room) ?? [1];
  const values = [];
  for (let power = Math.floor(low); power <= high; power++) {
    values.push(...ladder.map((step) => step * 10 ** power));
  }
  return values;
}

function axis(title, tickprefix, values, room) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const [least, most] = logs.length ? [Math.min(...logs), Math.max(...logs)] : [0, 1];
  const margin = Math.max(0.06 * (most - least), 0.1);
  const range = [least - margin, most + margin];
  return {
    type: "log",
    range,
    tickvals: ticks(...range, room),
    title: { text: inert(title), standoff: 8 },
    tickprefix,
    tickformat: ",~r",
    gridcolor: colour("rule"),
    automargin: true,
  };
}

function markers(points) {
  const hover = ([first = "", ...rest]) => [`<b>${first}</b>`, ...rest].join("<br>");
  return {
    x: points.map((point) => point.x),
    y: points.map((point) => point.y),
    hovertext: points.map((point) => hover(point.label.map(inert))),
    customdata: points.map((point) => point.changes),
    hoverinfo: points[0].label.length ? "text" : "x+y",
  };
}

function band({ points, index }) {
  if (!points.every((point) => point.range)) return [];
  const back = [...points].reverse();
  return {
    meta: "band",
    x: [...points, ...back].map((point) => point.x),
    y: [...points.map((point) => point.range[0]), ...back.map((point) => point.range[1])],
    mode: "lines",
    fill: "toself",
    fillcolor: `${colour(index % 8)}1f`,
    // A lone point's band has no area, so its outline stands for it.
    line: { width: points.length > 1 ? 0 : 8, color: `${colour(index % 8)}40` },
    hoverinfo: "skip",
    legendgroup: `${index}`,
    showlegend: false,
  };
}

function traces(chart, view) {
  // A series keeps its colour in every view.
  const names = [...new Set(chart.views.flatMap((one) => one.series.map(({ name }) => name)))];
  const series = view.series.map((line) => ({ ...line, index: names.indexOf(line.name) }));
  const lines = series.map(({ name, points, index }) => ({
    ...markers(points),
    meta: "series",
    name: inert(name),
    legendrank: index + 1,
    mode: chart.scatter ? "markers" : "lines+markers",
    line: { color: colour(index % 8), width: 2 },
    marker: { color: colour(index % 8), size: 8, symbol: SYMBOLS[index % SYMBOLS.length] },
    legendgroup: `${index}`,
  }));
  const ring = view.chosen && {
    ...markers([view.chosen]),
    meta: "chosen",
    name: "chosen plan",
    mode: "markers",
    marker: { color: colour("ink"), size: 20, symbol: "circle-open", line: { width: 2.5 } },
  };
  // Where points meet, the last trace is on top and gives the label.
  return [...series.flatMap(band).reverse(), ...lines.reverse(), ...(ring ? [ring] : [])];
}

function guides(chart) {
  const line = { color: colour("muted"), width: 1.5, dash: "dash" };
  const upward = { type: "line", line, yref: "paper", y0: 0, y1: 1 };
  if (chart.scatter) return [{ ...upward, xref: "paper", x0: 0, x1: 1 }];
  const label = { text: chart.target_label, textposition: "end", xanchor: "right", yanchor: "top" };
  return chart.target ? [{ ...upward, x0: chart.target, x1: chart.target, label }] : [];
}

function everyPoint(view) {
  return view.series.flatMap(({ points }) => points);
}

function draw(plot, chart, view, points) {
  const width = printing ? PRINT_WIDTH : plot.clientWidth;
  const data = traces(chart, view);
  const framed = points.concat(view.chosen ?? []);
  const [xs, ys] = [framed.map(({ x }) => x), framed.flatMap(({ y, range }) => [y, ...(range ?? [])])];
  const layout = {
    width,
    height: width < 700 ? 400 : 440,
    margin: { l: 10, r: 10, t: 36, b: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", size: 13, color: colour("ink") },
    xaxis: axis(chart.x_title, "", xs.concat(chart.scatter ? ys : chart.target), width / 55),
    yaxis: axis(view.title, view.prefix, ys.concat(chart.scatter ? xs : []), 11),
    shapes: guides(chart),
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" },
    hovermode: "closest",
    hoverlabel: {
      align: "left",
      bgcolor: colour("panel"),
      bordercolor: colour("muted"),
      font: { color: colour("ink"), size: width < 500 ? 11 : 13 },
    },
    // A finger on the chart scrolls the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  // Drawn afresh: an update would keep the margins of the last size until after printing.
  Plotly.newPlot(plot, data, layout, { displayModeBar: false, doubleClick: "reset" });
}

function showChart(figure) {
  const chart = JSON.parse(figure.dataset.chart);
  const plot = figure.querySelector(".plot");
  const state = { views: 0, regions: chart.focus ? 0 : 1 };
  const buttons = (group) => figure.querySelectorAll(`.${group} button`);
  const groups = ["views", "regions"];
  const redraw = () => {
    for (const group of groups) {
      buttons(group).forEach((button, index) => button.setAttribute("aria-pressed", index === state[group]));
    }
    const view = chart.views[state.views];
    draw(plot, chart, view, state.regions ? everyPoint(view) : chart.near[state.views]);
    plot.on("plotly_click", ({ points: [{ customdata }] }) =>
      plot.dispatchEvent(new CustomEvent("pick", { bubbles: true, detail: customdata })));
    const within = (value, { range }) => range[0] <= Math.log10(value) && Math.log10(value) <= range[1];
    const { xaxis, yaxis } = plot.layout;
    const far = everyPoint(view).filter(({ x, y }) => !within(x, xaxis) || !within(y, yaxis)).length;
    figure.querySelector(".beyond").textContent =
      far ? `${far} ${far > 1 ? "points lie" : "point lies"} beyond these axes.` : "";
  };
  for (const group of groups) {
    buttons(group).forEach((button, index) => button.addEventListener("click", () => { state[group] = index; redraw(); }));
  }
  figure.querySelector(".controls").hidden = false;
  figure.redraw = redraw;
  redraw();
}

function drawCharts(root) {
  root.querySelectorAll(".chart").forEach(showChart);
}

function redrawCharts(isStale = () => true) {
  for (const figure of document.querySelectorAll(".chart")) {
    if (figure.redraw && isStale(figure.querySelector(".plot"))) figure.redraw();
  }
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => redrawCharts());
// A phone resizes the window as it scrolls, which must not close a label.
addEventListener("resize", () => redrawCharts((plot) => plot.clientWidth !== plot.layout.width));
addEventListener("beforeprint", () => { printing = true; redrawCharts(); });
addEventListener("afterprint", () => { printing = false; redrawCharts(); });
