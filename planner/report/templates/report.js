const plot = JSON.parse(document.getElementById("plot").textContent);
const chart = document.getElementById("chart");
const buttons = [...document.querySelectorAll("#views button")];
// Fits A4 and Letter. Paper has no width to measure until it is too late to redraw.
const PRINT_WIDTH = 680;
const PRINT_COLOURS = { ink: "#1b2129", muted: "#59636f", rule: "#dde2e8", panel: "#f4f6f8" };
let shown = 0;
let printing = false;

function colour(name) {
  if (printing) return PRINT_COLOURS[name];
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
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
  const [least, most] = [Math.min(...logs), Math.max(...logs)];
  const margin = Math.max(0.06 * (most - least), 0.1);
  const range = [least - margin, most + margin];
  return {
    type: "log",
    range,
    tickvals: ticks(...range, room),
    title: { text: title, standoff: 8 },
    tickprefix,
    tickformat: ",~r",
    gridcolor: colour("rule"),
    automargin: true,
  };
}

function targetLine() {
  return {
    type: "line",
    x0: plot.target, x1: plot.target, yref: "paper", y0: 0, y1: 1,
    line: { color: colour("muted"), width: 1.5, dash: "dash" },
    label: { text: plot.target_label, textposition: "end", xanchor: "right", yanchor: "top" },
  };
}

function draw() {
  const view = plot.views[shown];
  const width = printing ? PRINT_WIDTH : chart.clientWidth;
  buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === shown));
  for (const trace of view.traces) {
    if (trace.meta.role === "chosen") trace.marker.color = colour("ink");
  }
  const layout = {
    width,
    height: width < 700 ? 400 : 440,
    margin: { l: 10, r: 10, t: 36, b: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", size: 13, color: colour("ink") },
    xaxis: axis(plot.x_title, "", [plot.target, ...view.traces.flatMap((t) => t.x)], width / 55),
    yaxis: axis(view.title, view.prefix, view.traces.flatMap((t) => t.y), 11),
    shapes: plot.target ? [targetLine()] : [],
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
  Plotly.newPlot(chart, view.traces, layout, { displayModeBar: false, doubleClick: "reset" });
}

buttons.forEach((button, index) => button.addEventListener("click", () => { shown = index; draw(); }));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
// A phone resizes the window as it scrolls, which must not close a label.
addEventListener("resize", () => chart.clientWidth !== chart.layout.width && draw());
addEventListener("beforeprint", () => { printing = true; draw(); });
addEventListener("afterprint", () => { printing = false; draw(); });
draw();
