// What all plots share: the theme, the zoom, the table of values and the call of Plotly.
"use strict";
const drawing = (() => {
  const [LETTER, LINE] = [6.8, 16]; // in pixels, roughly
  const byId = (id) => document.getElementById(id);
  const style = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
  const colours = (name) => style(name).split(/\s+/);
  const colour = (place) => colours("series")[place];
  const scale = (name) => colours(name).map((each, at, all) => [at / (all.length - 1), each]);
  // Plotly reads tags in its labels, links among them, and breaks no line.
  const plain = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const linesOf = (labels) => Math.max(...labels.map((each) => each.split("<br>").length));

  function wrapped(name, width) {
    const most = Math.max(10, Math.floor(width / LETTER));
    return (name.match(new RegExp(`.{1,${most}}( |$)|.{1,${most}}`, "gu")) ?? []).map(plain).join("<br>");
  }

  // A legend takes its room from the plot, unless the plot grows by as much.
  function legendHeight(traces, width) {
    const names = traces.map((each) => each.name);
    const widths = names.map((name) => 44 + LETTER * Math.max(...name.split("<br>").map((line) => line.length)));
    const inRow = widths.reduce((a, b) => a + b) < width ? names.length : Math.max(1, Math.floor(width / Math.max(...widths)));
    return 10 + Math.ceil(names.length / inRow) * (LINE * linesOf(names) + 3);
  }

  function themed(traces, { xaxis, yaxis, height, margin, ...layout }, width, ranges) {
    const axis = { gridcolor: style("grid"), linecolor: style("axis"), zeroline: false, automargin: true };
    const legend = layout.showlegend ? legendHeight(traces, width) : 0;
    return {
      width, height: height + legend,
      margin: { l: 56, r: 28, t: 12 + legend, b: 44, ...margin },
      font: { family: "system-ui, sans-serif", size: 12, color: style("faint") },
      paper_bgcolor: style("card"), plot_bgcolor: style("card"), colorway: colours("series"),
      hoverlabel: { namelength: -1, align: "left", bgcolor: style("card"), bordercolor: style("faint"), font: { color: style("ink") } },
      legend: { orientation: "h", xref: "container", x: 0, yref: "container", y: 1, yanchor: "top", maxheight: 2000, uirevision: "kept" },
      modebar: { orientation: "v", bgcolor: style("card"), color: style("faint"), activecolor: style("accent"), uirevision: "kept" },
      xaxis: { ...axis, ...xaxis, ...ranges.xaxis },
      yaxis: { ...axis, ...yaxis, ...ranges.yaxis },
      ...layout,
    };
  }

  // Plots that share one of these zoom together. Plotly's own reset would go back to the first data that a plot had.
  function zoom() {
    const self = { ranges: {}, redraws: [] };
    self.reset = () => {
      self.ranges = {};
      for (const each of self.redraws) each();
    };
    return self;
  }

  // `figure` gives the traces and the layout for a width, and `values` the headings and the rows of their table.
  // Returns a function to call when those have changed.
  function plot(element, title, figure, values, view = zoom()) {
    const refill = tables.disclosure(element.closest(".scroll") ?? element, title, values);
    const reset = { name: "reset", title: "Reset the zoom", icon: Plotly.Icons.home, click: view.reset };
    let width;
    function redraw() {
      width = element.clientWidth;
      const room = Math.max(width, 200); // a hidden iframe has none
      const [traces, layout] = figure(room);
      const buttons = layout.xaxis && !layout.xaxis.fixedrange ? ["zoom2d", "pan2d", reset] : [];
      Plotly.react(element, traces, themed(traces, layout, room, structuredClone(view.ranges)), {
        displaylogo: false, doubleClick: false, showTips: false, modeBarButtons: [[...buttons, "toImage"]],
      });
    }
    element.classList.add("plot");
    Object.assign(element, { role: "figure", ariaLabel: `${title}: a plot. Its values follow as a table.` });
    redraw();
    view.redraws.push(redraw);
    element.on("plotly_doubleclick", view.reset);
    element.on("plotly_relayout", (change) => {
      const moved = ["xaxis", "yaxis"].filter((axis) => Object.keys(change).some((key) => key.startsWith(`${axis}.range`)));
      for (const axis of moved) view.ranges[axis] = { range: [...element.layout[axis].range] };
      for (const other of view.redraws) if (moved.length && other !== redraw) other();
    });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
    new ResizeObserver(() => requestAnimationFrame(() => width === element.clientWidth || redraw())).observe(element);
    return () => {
      redraw();
      refill();
    };
  }

  return { DATA: JSON.parse(byId("plots").textContent), LINE, byId, colour, linesOf, plain, plot, scale, style, wrapped, zoom };
})();
