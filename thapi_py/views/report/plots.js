// Draws the numbers of plots.py and flame.py with Plotly.
"use strict";
(() => {
  const { COLOURS, SIZES, TIMES, byId, count, draw, plain, scaled, unitOf } = drawing;
  const data = JSON.parse(byId("plots").textContent);
  const COLOUR_OF = { device: COLOURS[0], host: COLOURS[1] };
  const HISTOGRAMS_AT_ONCE = 6;

  function timeAxis({ first, width, bins }) {
    const last = first + bins * width;
    const [unit, factor] = unitOf(last, TIMES);
    return {
      x: Array.from({ length: bins }, (_, bin) => (first + (bin + 0.5) * width) / factor),
      xaxis: { title: { text: "Time since the first event" }, ticksuffix: unit, range: [first / factor, last / factor] },
    };
  }

  // Ticks at round values, in the page's units.
  function logAxis(least, most, units) {
    const [low, high] = [Math.log10(least), Math.log10(most)];
    const margin = Math.max(0.1, (1 - high + low) / 2);
    const steps = high - low < 1.7 ? [1, 2, 5] : [1];
    const tickvals = [];
    for (let power = Math.max(0, Math.floor(low) - 1); power <= high + 1; power += high - low > 9 ? 3 : 1) {
      tickvals.push(...steps.map((step) => step * 10 ** power));
    }
    return { type: "log", range: [low - margin, high + margin], tickvals, ticktext: tickvals.map((each) => scaled(each, units)) };
  }

  function timeline({ means, lanes, ...bins }) {
    if (!means.length) return;
    const { x, xaxis } = timeAxis(bins);
    const hasLanes = lanes.length > means.length;
    // The same for both plots, so that their times line up.
    const margin = { l: hasLanes ? 240 : 56, r: hasLanes ? 90 : 16, t: 12, b: 44 };
    draw(byId("means"), means.map((mean) => ({
      x, y: mean.shares, mode: "lines", fill: mean === means[0] ? "tozeroy" : "none", fillcolor: `${COLOUR_OF[mean.table]}40`,
      line: { shape: "hvh", width: 1.3, color: COLOUR_OF[mean.table] },
      name: { device: "Device busy", host: "Host in traced calls" }[mean.table] + (mean.count > 1 ? `, mean of ${count(mean.count)}` : ""),
    })), { height: 250, margin, showlegend: true, hovermode: "x unified", xaxis, yaxis: { range: [0, 103], ticksuffix: "%", fixedrange: true } });
    if (!hasLanes) return;
    const y = lanes.map((_, place) => place);
    draw(byId("lanes"), [{
      type: "heatmap", x, y, z: lanes.map((lane) => lane.shares), zmin: 0, zmax: 100, ygap: 2,
      colorscale: [[0, "#f1f4f9"], [1, "#17509f"]], colorbar: { ticksuffix: "%", thickness: 10, outlinewidth: 0 },
      hovertemplate: "%{y}<br>%{x}: %{z}%<extra></extra>",
    }], {
      height: 90 + 18 * lanes.length, margin, xaxis: { ...xaxis, showgrid: false },
      yaxis: { tickvals: y, ticktext: lanes.map((lane) => plain(lane.name)), autorange: "reversed", showgrid: false, ticks: "" },
    });
  }

  function histogram(element, { bins, counts }, colour) {
    const edge = (bin) => 10 ** (bin / data.binsPerDecade);
    draw(element, [{
      type: "bar", x: bins.map(edge), y: counts, offset: 0, width: bins.map((bin) => edge(bin + 0.92) - edge(bin)),
      // The outline keeps a lone outlier visible beside a tall bar.
      marker: { color: colour, line: { color: colour, width: 1 } }, hoverinfo: "text",
      hovertext: bins.map((bin, at) => `${count(counts[at])} from ${scaled(bin && edge(bin), TIMES)} to ${scaled(edge(bin + 1), TIMES)}`),
    }], {
      height: 160, hovermode: "x", margin: { l: 44, r: 12, t: 10, b: 24 },
      xaxis: logAxis(edge(bins[0]), edge(bins.at(-1) + 1), TIMES),
      yaxis: { title: { text: "Count" }, fixedrange: true, ...(Math.max(...counts) < 5 && { dtick: 1 }) },
    });
  }

  function histograms({ table, names }) {
    names.slice(0, HISTOGRAMS_AT_ONCE).forEach((_, place) => {
      const [cell, menu, plot] = ["div", "select", "div"].map((tag) => document.createElement(tag));
      menu.append(...names.map((each) => new Option(each.name)));
      menu.selectedIndex = place;
      menu.ariaLabel = "Name";
      menu.onchange = () => histogram(plot, names[menu.selectedIndex], COLOUR_OF[table]);
      cell.append(menu, plot);
      byId(`durations-${table}`).append(cell);
      menu.onchange();
    });
  }

  function bandwidth({ directions }) {
    if (!directions.length) return;
    const sizes = directions.flatMap((each) => each.size);
    draw(byId("rates"), directions.map(({ direction, size, rate, slowest, fastest, copies }) => ({
      name: plain(direction), x: size, y: rate, mode: "lines+markers", marker: { size: 8 }, hoverinfo: "text+name",
      error_y: { array: rate.map((each, at) => fastest[at] - each), arrayminus: rate.map((each, at) => each - slowest[at]), thickness: 0.6, width: 3 },
      hovertext: rate.map((each, at) => `${count(copies[at])} × ${scaled(size[at], SIZES)} at ${scaled(each * 1e9, SIZES)}/s`),
    })), {
      height: 320, showlegend: true,
      xaxis: { ...logAxis(Math.min(...sizes), Math.max(...sizes), SIZES), title: { text: "Size of a copy" } },
      yaxis: { title: { text: "GB/s" }, rangemode: "tozero" },
    });
  }

  function samples({ metrics, ...bins }) {
    const { x, xaxis } = timeAxis(bins);
    metrics.forEach(({ series }, place) => draw(byId(`metric-${place}`), series.map(({ name, mean, min, max }) => ({
      name: plain(name), x, y: mean, mode: "lines+markers", marker: { size: 3 }, line: { width: 1.5 }, connectgaps: true,
      customdata: min.map((least, at) => [least, max[at]]),
      hovertemplate: "%{x}: %{y} (%{customdata[0]} to %{customdata[1]})",
    })), { height: 260, showlegend: true, xaxis, yaxis: { exponentformat: "SI" } }));
  }

  function flame(element, boxes) {
    const [ROW, LETTER, PADDING] = [22, 7.3, 10];
    const whole = boxes[0].time;
    for (const box of boxes) box.path = [...(boxes[box.caller]?.path ?? []), box];
    const hash = (name) => [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 9973, 0);
    const colour = ({ name, isRest }) => (isRest ? "#d9dee6" : `hsl(${14 + (hash(name) % 36)},88%,${70 + (hash(name) % 11)}%)`);
    // Plotly would shrink a long name until nobody could read it.
    function fitted(name, share) {
      const [letters, room] = [[...name], Math.floor((share * element.clientWidth - PADDING) / LETTER)];
      return letters.length <= room ? name : room < 3 ? "" : `${letters.slice(0, room - 1).join("")}…`;
    }
    const wrapped = (name) => (name.match(/.{1,100}/gu) ?? []).map(plain).join("<br>");
    let focus = boxes[0];
    // Plotly's own zoom would stretch the rows, and hide the callers.
    function redraw() {
      const shown = boxes.filter((box) => box.path.includes(focus) || focus.path.includes(box));
      const shares = shown.map((box) => (box.time < focus.time ? box.time / focus.time : 1));
      draw(element, [{
        type: "icicle", tiling: { orientation: "v" }, branchvalues: "total", sort: false, pathbar: { visible: false },
        ids: shown.map((box) => `${boxes.indexOf(box)}`), parents: shown.map((box) => `${box.caller ?? ""}`),
        labels: shown.map(() => " "), values: shares,
        text: shown.map((box, at) => plain(fitted(box.name, shares[at]))), textinfo: "text", textposition: "middle left",
        textfont: { family: "monospace", size: 12, color: "#1c2430" },
        marker: { colors: shown.map(colour), line: { color: "#fff", width: 0.5 } }, leaf: { opacity: 1 },
        hoverinfo: "text",
        hovertext: shown.map(({ name, time }) => `${wrapped(name)}<br>${scaled(time, TIMES)}, ${(100 * time / whole).toFixed(2)}%`),
      }], { height: ROW * Math.max(...shown.map((box) => box.path.length)) + 2, margin: { l: 0, r: 0, t: 1, b: 1 } });
    }
    redraw();
    element.on("plotly_icicleclick", ({ points: [{ id }] }) => {
      focus = boxes[id];
      redraw();
      return false;
    });
    addEventListener("resize", redraw);
  }

  if (byId("flame")) flame(byId("flame"), JSON.parse(byId("boxes").textContent));
  if (byId("utilisation")) timeline(data.timeline);
  if (byId("durations")) data.histograms.forEach(histograms);
  if (byId("bandwidth")) bandwidth(data.bandwidth);
  if (byId("telemetry")) samples(data.samples);
})();
