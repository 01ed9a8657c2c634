// Formats numbers for the plots.
"use strict";
const numbers = (() => {
  const TIMES = [["s", 1e9], ["ms", 1e6], ["us", 1e3], ["ns", 1]];
  const prefixed = (unit) => [..."PTGMk", ""].map((prefix, at) => [prefix + unit, 1000 ** (5 - at)]);
  const unitOf = (value, units) => units.find(([, factor]) => Math.abs(value) >= factor) ?? units.at(-1);
  const rounded = (value, digits) => Number(value.toPrecision(digits));

  function scaled(value, units, digits = 3) {
    const [unit, factor] = unitOf(rounded(value, digits), units);
    return `${rounded(value / factor, digits)}${unit}`;
  }

  return { SIZES: prefixed("B"), TIMES, count: new Intl.NumberFormat("en").format, prefixed, scaled, unitOf };
})();
