// Draws the plots over time, of utilisation and of telemetry. They zoom together.
"use strict";
(() => {
  const { TIMES, count, prefixed, scaled, unitOf } = numbers;
  const { DATA: { utilisation, telemetry }, LINE, byId, colour, linesOf, plot, scale, wrapped } = drawing;
  const view = drawing.zoom();
  const endOf = ({ first, width, bins }) => first + bins * width;
  const [UNIT, FACTOR] = unitOf(Math.max(0, ...[utilisation, telemetry].filter(Boolean).map(endOf)), TIMES);
  const percent = (share) => `${Number(share.toFixed(1))}%`;

  function timeAxis({ first, width, bins }) {
    // Enough to place a bin's ends to a third of its width, and no more.
    const decimals = Math.max(0, Math.ceil(Math.log10((3 * FACTOR) / width)));
    const edge = (bin) => (first + bin * width) / FACTOR;
    const moment = (bin) => `${Number(edge(bin).toFixed(decimals)).toFixed(decimals)}${UNIT}`;
    return {
      x: Array.from({ length: bins }, (_, bin) => edge(bin + 0.5)),
      xaxis: () => ({ title: { text: "Time since the first event", standoff: 8 }, ticksuffix: UNIT, exponentformat: "none", tickangle: 0, range: [edge(0), edge(bins)] }),
      span: (bin) => `${moment(bin)} to ${moment(bin + 1)}`,
      cell: (bin) => [`${moment(bin)} to ${moment(bin + 1)}`, bin],
    };
  }

  function sharesTable({ x, cell }, curves) {
    return () => [
      ["Time", ...curves.map(({ name }) => name)],
      ...x.map((_, bin) => [cell(bin), ...curves.map(({ shares }) => [percent(shares[bin]), shares[bin]])]),
    ];
  }

  function means(time, curves) {
    const TITLES = { device: "Device busy", host: "Host in traced calls" };
    for (const each of curves) each.name = TITLES[each.table] + (each.count > 1 ? `, mean of ${count(each.count)}` : "");
    plot(byId("means"), "Utilisation", () => [curves.map(({ name, table, shares }, place) => {
      const color = colour(table === "device" ? 0 : 1);
      return {
        name, x: time.x, y: shares, mode: "lines", fill: place ? "none" : "tozeroy", fillcolor: `${color}40`,
        line: { shape: "hvh", width: 1.3, color }, hoverinfo: "text", hovertext: shares.map((share, bin) => `${name}<br>${time.span(bin)}: ${percent(share)}`),
      };
    }), {
      height: 230, showlegend: true, hovermode: "x", xaxis: time.xaxis(), yaxis: { range: [0, 103], ticksuffix: "%", fixedrange: true },
    }], sharesTable(time, curves), view);
  }

  // Each name is above its lane, so that the lanes keep their width on a narrow screen.
  function lanes(time, rows) {
    const THICKNESS = 14;
    plot(byId("lanes"), "Utilisation of each device and host", (width) => {
      const names = rows.map(({ name }) => wrapped(name, width - 84));
      const gap = 6 + LINE * linesOf(names);
      const [margin, tall] = [{ t: 42 + gap / 2, b: 44 }, (THICKNESS + gap) * rows.length];
      return [[{
        type: "heatmap", x: time.x, y: rows.map((_, place) => place), z: rows.map(({ shares }) => shares), zmin: 0, zmax: 100, ygap: gap,
        colorscale: scale("lanes"), hoverinfo: "text",
        colorbar: { orientation: "h", x: 1, xanchor: "right", y: 1 + (8 + gap / 2) / tall, yanchor: "bottom", ypad: 0, lenmode: "pixels", len: 180, thickness: 8, outlinewidth: 0, dtick: 50, ticksuffix: "%" },
        hovertext: rows.map(({ name, shares }) => shares.map((share, bin) => `${wrapped(name, width / 2)}<br>${time.span(bin)}: ${percent(share)}`)),
      }], {
        height: margin.t + tall + margin.b, margin, xaxis: { ...time.xaxis(), showgrid: false, ticks: "" },
        yaxis: { range: [rows.length - 0.5, -0.5], visible: false, fixedrange: true },
        annotations: names.map((text, y) => ({
          text, y, yshift: THICKNESS / 2, yanchor: "bottom", xref: "paper", x: 0, xanchor: "left", align: "left", borderpad: 0, showarrow: false,
        })),
      }];
    }, sharesTable(time, rows), view);
  }

  function metric(element, time, { name, title, unit, series }, colourOf) {
    const takesPrefix = ["B", "B/s", "W", "J", ""].includes(unit);
    const quantity = (value) => scaled(value, takesPrefix ? prefixed(unit) : [[unit, 1]], 4);
    const sampled = ({ mean }) => [...mean.keys()].filter((bin) => mean[bin] !== null);
    function reading({ mean, min, max }, bin) {
      const [least, most] = [min[bin], max[bin]].map(quantity);
      return quantity(mean[bin]) + (least === most ? "" : ` (${least} to ${most})`);
    }
    plot(element, title || name, (width) => [series.map((each, place) => {
      const bins = sampled(each);
      return {
        name: wrapped(each.name, width - 60), x: bins.map((bin) => time.x[bin]), y: bins.map((bin) => each.mean[bin]),
        mode: "lines+markers", marker: { size: 3 }, line: { width: 1.5, color: colour(colourOf(each.name) ?? place) },
        hoverinfo: "text", hovertext: bins.map((bin) => `${wrapped(each.name, width / 2)}<br>${time.span(bin)}<br>${reading(each, bin)}`),
      };
    }), {
      height: 220, showlegend: true, hovermode: "closest", xaxis: time.xaxis(),
      yaxis: { ticksuffix: unit, exponentformat: takesPrefix ? "SI" : "none", rangemode: unit === "°C" ? "normal" : "tozero", fixedrange: true },
    }], () => [
      ["Device", "Time", "Mean", "Min", "Max"],
      ...series.flatMap((each) => sampled(each).map((bin) => [
        each.name, time.cell(bin), ...[each.mean, each.min, each.max].map((values) => [quantity(values[bin]), values[bin]]),
      ])),
    ], view);
  }

  if (utilisation) {
    const time = timeAxis(utilisation);
    means(time, utilisation.means);
    if (utilisation.lanes.length > utilisation.means.length) lanes(time, utilisation.lanes);
  }
  if (telemetry) {
    // A device has one colour in all plots, if there are enough.
    const names = [...new Set(telemetry.metrics.flatMap(({ series }) => series.map(({ name }) => name)))];
    const colourOf = (name) => (colour(names.length - 1) ? names.indexOf(name) : null);
    telemetry.metrics.forEach((each, place) => metric(byId(`metric-${place}`), timeAxis(telemetry), each, colourOf));
  }
})();
