// Sorts a table by the column whose heading is clicked, and makes the tables of the plots' values.
"use strict";
const tables = (() => {
  function sort(head) {
    const body = head.closest("table").tBodies[0];
    const rows = [...body.rows].map((row) => ({ row, cell: row.cells[head.cellIndex] }));
    const isNumeric = rows.some(({ cell }) => "value" in cell.dataset);
    const falls = head.ariaSort ? head.ariaSort === "ascending" : isNumeric;
    const byText = new Intl.Collator(undefined, { numeric: true }).compare;
    const compare = (a, b) => (isNumeric ? a.dataset.value - b.dataset.value : byText(a.textContent, b.textContent));
    // A cell with no data goes last either way.
    rows.sort((a, b) => !a.cell.textContent - !b.cell.textContent || compare(a.cell, b.cell) * (falls ? -1 : 1));
    body.replaceChildren(...rows.map(({ row }) => row));
    for (const other of head.parentNode.cells) other.ariaSort = null;
    head.ariaSort = falls ? "descending" : "ascending";
    head.closest(".scroll").scrollTop = 0;
  }
  addEventListener("click", ({ target }) => target.closest("th") && sort(target.closest("th")));

  function make(tag, children, properties) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  // A cell is a text, or a text and the number that it sorts by.
  function cell(content) {
    const [text, value] = [content].flat();
    const element = make("td", [text], { className: value === undefined ? "words" : "" });
    if (value !== undefined) element.dataset.value = value;
    return element;
  }

  // The table is made only once it is opened. Returns a function to call when the values have changed.
  function disclosure(after, title, values) {
    const scroll = make("div", [], { className: "scroll", tabIndex: 0, role: "group", ariaLabel: title });
    const summary = make("summary", ["Values as a table"], { ariaLabel: `Values as a table: ${title}` });
    const details = make("details", [summary, scroll], { ontoggle: fill });
    function fill() {
      if (!details.open) return;
      const [heads, ...rows] = values();
      scroll.replaceChildren(make("table", [
        make("thead", [make("tr", heads.map((head, at) => make("th", [make("button", [head])], { className: Array.isArray(rows[0]?.[at]) ? "" : "words" })))]),
        make("tbody", rows.map((row) => make("tr", row.map(cell)))),
      ]));
    }
    after.after(details);
    return fill;
  }

  return { disclosure, make };
})();
