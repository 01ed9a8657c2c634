// Draws the boxes of flame.py.
"use strict";
(() => {
  const { TIMES, scaled } = numbers;
  const { DATA: { "flame-graph": boxes }, byId, plain, plot, style, wrapped } = drawing;
  if (!boxes) return;
  const [ROW, LETTER, PADDING] = [22, 7.3, 10];
  const element = byId("flame");
  const share = (time) => `${((100 * time) / boxes[0].time).toFixed(2)}%`;
  const hash = (name) => [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 9973, 0);
  for (const box of boxes) box.path = [...(boxes[box.caller]?.path ?? []), box];
  let focus = boxes[0];

  // Plotly would shrink a long name until nobody could read it.
  function fitted(name, width) {
    const [letters, room] = [[...name], Math.floor((width - PADDING) / LETTER)];
    return letters.length <= room ? name : room < 3 ? "" : `${letters.slice(0, room - 1).join("")}…`;
  }

  // Plotly's own zoom would stretch the rows, and hide the callers.
  function figure(width) {
    const [rest, saturation, lightness] = ["line", "flame-saturation", "flame-lightness"].map(style);
    const colour = ({ name, isRest }) => (isRest ? rest : `hsl(${14 + (hash(name) % 36)},${saturation}%,${Number(lightness) + (hash(name) % 11)}%)`);
    const shown = boxes.filter((box) => box.path.includes(focus) || focus.path.includes(box));
    const shares = shown.map((box) => (box.time < focus.time ? box.time / focus.time : 1));
    return [[{
      type: "icicle", tiling: { orientation: "v" }, branchvalues: "total", sort: false, pathbar: { visible: false },
      ids: shown.map((box) => `${boxes.indexOf(box)}`), parents: shown.map((box) => `${box.caller ?? ""}`),
      labels: shown.map(() => " "), values: shares,
      text: shown.map((box, at) => plain(fitted(box.name, shares[at] * width))), textinfo: "text", textposition: "middle left",
      textfont: { family: "monospace", size: 12, color: style("ink") },
      marker: { colors: shown.map(colour), line: { color: style("card"), width: 0.5 } }, leaf: { opacity: 1 },
      hoverinfo: "text",
      hovertext: shown.map(({ name, time }) => `${wrapped(name, 0.6 * width)}<br>${scaled(time, TIMES)}, ${share(time)}`),
    }], { height: ROW * Math.max(...shown.map((box) => box.path.length)) + 2, margin: { l: 0, r: 0, t: 1, b: 1 } }];
  }

  const redraw = plot(element, "Flame graph", figure, () => [
    ["Function", "CPU time", "Share", "Depth", "Caller"],
    ...boxes.map(({ name, time, path, caller }) => [
      name, [scaled(time, TIMES), time], [share(time), time], [`${path.length - 1}`, path.length], boxes[caller]?.name ?? "",
    ]),
  ]);
  element.on("plotly_icicleclick", ({ points: [{ id }] }) => {
    focus = boxes[id];
    redraw();
    return false;
  });
})();
