// What all plots share: colours, units and the call of Plotly.
"use strict";
const drawing = (() => {
  const COLOURS = ["#1f63c6", "#e58a2d", "#1d9a78", "#c9405a", "#8459c4", "#3fb0d4", "#8a6a3a", "#d873b8", "#6b7686", "#9aa81f", "#12355f", "#7a1f2b"];
  const TIMES = [["s", 1e9], ["ms", 1e6], ["us", 1e3], ["ns", 1]];
  const SIZES = [["PB", 1e15], ["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["B", 1]];

  const byId = (id) => document.getElementById(id);
  // Plotly reads tags in its labels, links among them.
  const plain = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const unitOf = (value, units) => units.find(([, factor]) => value >= factor) ?? units.at(-1);
  const count = new Intl.NumberFormat("en").format;

  function scaled(value, units) {
    const [unit, factor] = unitOf(value, units);
    return `${Number((value / factor).toPrecision(3))}${unit}`;
  }

  function draw(element, traces, { xaxis, yaxis, ...layout }) {
    const axis = { gridcolor: "#edf0f4", linecolor: "#c9d0da", zeroline: false, automargin: true };
    element.style.height = `${layout.height}px`;
    Plotly.react(element, traces, {
      font: { family: "system-ui, sans-serif", size: 12, color: "#465162" },
      margin: { l: 56, r: 16, t: 12, b: 30 },
      colorway: COLOURS,
      hoverlabel: { namelength: -1 },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    }, { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] });
  }

  return { COLOURS, SIZES, TIMES, byId, count, draw, plain, scaled, unitOf };
})();
