// Sorts a table by the column whose heading is clicked.
"use strict";
for (const head of document.querySelectorAll("th")) {
  head.addEventListener("click", () => {
    const body = head.closest("table").tBodies[0];
    const rows = [...body.rows].map((row) => ({ row, cell: row.cells[head.cellIndex] }));
    const isNumeric = rows.some(({ cell }) => "value" in cell.dataset);
    const falls = head.ariaSort ? head.ariaSort === "ascending" : isNumeric;
    const byText = new Intl.Collator(undefined, { numeric: true }).compare;
    const compare = (a, b) => (isNumeric ? a.dataset.value - b.dataset.value : byText(a.textContent, b.textContent));
    // A cell with no data goes last either way.
    rows.sort((a, b) => !a.cell.textContent - !b.cell.textContent || compare(a.cell, b.cell) * (falls ? -1 : 1));
    body.append(...rows.map(({ row }) => row));
    for (const other of head.parentNode.cells) other.ariaSort = null;
    head.ariaSort = falls ? "descending" : "ascending";
  });
}
