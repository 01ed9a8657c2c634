// Draws the histograms of durations, and the bandwidth.
"use strict";
(() => {
  const { SIZES, TIMES, count, scaled } = numbers;
  const { DATA: { durations, bandwidth }, byId, colour, plot, wrapped } = drawing;
  const HISTOGRAMS_AT_ONCE = 6;
  const edge = (bin) => 10 ** (bin / durations.binsPerDecade);
  const span = (bin) => `${scaled(bin && edge(bin), TIMES)} to ${scaled(edge(bin + 1), TIMES)}`;
  const speed = (gigabytes) => `${scaled(gigabytes * 1e9, SIZES)}/s`;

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

  function histogram({ bins, counts }, color) {
    return [[{
      type: "bar", x: bins.map(edge), y: counts, offset: 0, width: bins.map((bin) => edge(bin + 0.92) - edge(bin)),
      // The outline keeps a lone outlier visible beside a tall bar.
      marker: { color, line: { color, width: 1 } }, hoverinfo: "text",
      hovertext: bins.map((bin, at) => `${count(counts[at])} from ${span(bin)}`),
    }], {
      height: 160, hovermode: "x", margin: { l: 44, t: 10, b: 24 },
      xaxis: logAxis(edge(bins[0]), edge(bins.at(-1) + 1), TIMES),
      yaxis: { title: { text: "Count" }, fixedrange: true, ...(Math.max(...counts) < 5 && { dtick: 1 }) },
    }];
  }

  function histograms({ table, names }) {
    names.slice(0, HISTOGRAMS_AT_ONCE).forEach((_, place) => {
      const menu = tables.make("select", names.map((each) => new Option(each.name)), { ariaLabel: "Name" });
      const [element, view, chosen] = [tables.make("div", []), drawing.zoom(), () => names[menu.selectedIndex]];
      menu.selectedIndex = place;
      byId(`durations-${table}`).append(tables.make("div", [menu, element]));
      const update = plot(element, "Durations", () => histogram(chosen(), colour(table === "device" ? 0 : 1)), () => [
        ["Duration", "Count"], ...chosen().bins.map((bin, at) => [[span(bin), bin], [count(chosen().counts[at]), chosen().counts[at]]]),
      ], view);
      menu.onchange = () => {
        view.ranges = {};
        update();
      };
    });
  }

  function rates({ directions }) {
    const sizes = directions.flatMap((each) => each.size);
    plot(byId("rates"), "Bandwidth", (width) => [directions.map(({ direction, size, rate, slowest, fastest, copies }) => ({
      name: wrapped(direction, width - 60), x: size, y: rate, mode: "lines+markers", marker: { size: 8 }, cliponaxis: false, hoverinfo: "text",
      error_y: { array: rate.map((each, at) => fastest[at] - each), arrayminus: rate.map((each, at) => each - slowest[at]), thickness: 0.6, width: 3 },
      hovertext: rate.map((each, at) => `${wrapped(direction, width / 2)}<br>${count(copies[at])} × ${scaled(size[at], SIZES)} at ${speed(each)}`),
    })), {
      height: 300, showlegend: true,
      xaxis: { ...logAxis(Math.min(...sizes), Math.max(...sizes), SIZES), title: { text: "Size of a copy", standoff: 8 } },
      yaxis: { title: { text: "GB/s" }, rangemode: "tozero", exponentformat: "none" },
    }], () => [
      ["Direction", "Mean size", "Copies", "Bandwidth", "Slowest", "Fastest"],
      ...directions.flatMap(({ direction, size, copies, rate, slowest, fastest }) => size.map((bytes, at) => [
        direction, [scaled(bytes, SIZES), bytes], [count(copies[at]), copies[at]], ...[rate, slowest, fastest].map((each) => [speed(each[at]), each[at]]),
      ])),
    ]);
  }

  durations?.groups.forEach(histograms);
  if (bandwidth) rates(bandwidth);
})();
