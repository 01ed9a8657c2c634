// Draws the numbers of communication.py with Plotly.
"use strict";
(() => {
  const { SIZES, count, scaled } = numbers;
  const { DATA, byId, plot, style } = drawing;
  const data = DATA.communication ?? {};
  const COUNTS = [["T", 1e12], ["G", 1e9], ["M", 1e6], ["k", 1e3], ["", 1]];
  const UNITS = { bytes: SIZES, messages: COUNTS };
  const TITLES = { bytes: "Bytes", messages: "Messages" };
  const amounts = (bytes, messages) => `${scaled(bytes, SIZES)} in ${count(messages)} message${messages === 1 ? "" : "s"}`;

  // The colours span whole powers of ten, and at least one, so that nearly equal cells look alike.
  function logColours(values, units, side) {
    const powers = values.flat().filter((power) => power !== null);
    const most = Math.ceil(Math.max(1, ...powers));
    const least = Math.floor(Math.min(most - 1, ...powers));
    const step = Math.ceil((most - least) / Math.max(2, Math.floor(side / 56)));
    const tickvals = most - least === 1 ? [least + Math.log10(2), least + Math.log10(5)] : [];
    for (let power = least; power <= most; power += step) tickvals.push(power);
    tickvals.sort((a, b) => a - b);
    return {
      zmin: least, zmax: most, colorscale: drawing.scale("matrix"), showscale: powers.length > 0,
      colorbar: {
        orientation: "h", y: 1 + 18 / side, yanchor: "bottom", xpad: 0, ypad: 0, thickness: 10, outlinewidth: 0, tickangle: 0, ticks: "outside", ticklen: 3,
        tickvals, ticktext: tickvals.map((power) => scaled(Math.round(10 ** power), units)), ticklabeloverflow: "allow",
      },
    };
  }

  function matrix(element, { labels, block, ...cells }) {
    const [LARGEST_SIDE, LETTER] = [labels.length > 8 ? 560 : 300, 7.3];
    const ranks = (at) => `${/^\d+$/.test(labels[at]) ? "rank" : "ranks"} ${labels[at]}`;
    const eachCell = (value) => labels.map((_, y) => labels.map((_, x) => value(cells.bytes[y][x], cells.messages[y][x], y, x)));
    const hovertext = eachCell((bytes, messages, y, x) => (
      `From ${ranks(y)}<br>to ${ranks(x)}<br>${messages ? amounts(bytes, messages) : "No messages"}`
    ));
    const onlyEmpty = eachCell((bytes, messages) => (messages && !bytes ? 1 : null));
    const hasOnlyEmpty = onlyEmpty.flat().includes(1);
    const key = byId("only-empty");
    const labelRoom = LETTER * Math.max(...labels.map((label) => label.length));
    const margin = { l: 34 + labelRoom, r: 20, t: 76, b: block > 1 ? 44 + labelRoom : 46 };

    function figure(width) {
      const orange = style("empty");
      const measure = byId("measure").querySelector(":checked").value;
      const z = cells[measure].map((row) => row.map((value) => (value ? Math.log10(value) : null)));
      const side = Math.max(100, Math.min(LARGEST_SIDE, width - margin.l - margin.r));
      const gap = side / labels.length > 14 ? 1 : 0;
      const heatmap = { type: "heatmap", x: labels, y: labels, xgap: gap, ygap: gap };
      const edge = 0.5 + (3 * labels.length) / side; // keeps a thin first or last row off the frame
      const range = [-edge, labels.length - 1 + edge];
      const axis = (role) => ({
        type: "category", title: { text: `${role} rank${block > 1 ? "s" : ""}`, standoff: block > 1 && role === "Receiver" ? 16 : 6 }, nticks: Math.max(9, Math.floor(side / 34)),
        showgrid: false, showline: true, mirror: true, ticks: "outside", ticklen: 3, tickcolor: style("axis"), automargin: false,
      });
      key.hidden = !hasOnlyEmpty || measure !== "bytes";
      return [[
        { ...heatmap, ...logColours(z, UNITS[measure], side), z, hovertext, hoverinfo: "text" },
        ...(key.hidden ? [] : [{ ...heatmap, z: onlyEmpty, colorscale: [[0, orange], [1, orange]], showscale: false, hoverinfo: "skip" }]),
      ], {
        width: margin.l + side + margin.r, height: margin.t + side + margin.b, margin,
        xaxis: { ...axis("Receiver"), range, tickangle: block > 1 ? -90 : 0 },
        yaxis: { ...axis("Sender"), range: [...range].reverse() },
      }];
    }
    const values = () => [
      ["Sender", "Receiver", "Bytes", "Messages"],
      ...eachCell((bytes, messages, y, x) => messages && [[labels[y], y], [labels[x], x], [scaled(bytes, SIZES), bytes], [count(messages), messages]]).flat().filter(Boolean),
    ];
    const redraw = plot(element, "Who sent to whom", figure, values);
    byId("measure").addEventListener("change", redraw);
  }

  // The bars lie flat, so that each has room for its class and its value on a narrow screen.
  function bars(classes) {
    const layout = {};
    const traces = ["messages", "bytes"].map((measure, place) => {
      const [x, number] = [classes.map((each) => each[measure]), place ? place + 1 : ""];
      layout[`xaxis${number}`] = {
        domain: [0.51 * place, 0.49 + 0.51 * place], range: [0, 1.7 * Math.max(1, ...x)], side: "top", title: { text: TITLES[measure], standoff: 4 },
        showticklabels: false, showgrid: false, showline: false, zeroline: true, zerolinecolor: style("axis"), fixedrange: true,
      };
      return {
        type: "bar", orientation: "h", name: TITLES[measure], xaxis: `x${number}`, x, y: classes.map((each) => each.label), marker: { color: drawing.colour(2 * place) },
        text: classes.map((each) => (each.messages ? scaled(each[measure], UNITS[measure]) : "")), textposition: "outside", constraintext: "none", cliponaxis: false,
        hoverinfo: "text", hovertext: classes.map((each) => `${each.span} each<br>${amounts(each.bytes, each.messages)}`),
      };
    });
    return [traces, {
      ...layout, height: 64 + 20 * classes.length, margin: { l: 40, r: 8, t: 52, b: 12 }, showlegend: false, hovermode: "closest",
      yaxis: { type: "category", autorange: "reversed", dtick: 1, ticksuffix: " ", showgrid: false, showline: false, fixedrange: true },
    }];
  }

  const sizes = (element, classes) => plot(element, "Message sizes", () => bars(classes), () => [
    ["Size", "Messages", "Bytes"],
    ...classes.map(({ label, messages, bytes }, place) => [[label, place], [count(messages), messages], [scaled(bytes, SIZES), bytes]]),
  ]);

  if (data.matrix) matrix(byId("matrix"), data.matrix);
  if (data.sizes) sizes(byId("message-sizes"), data.sizes);
})();
