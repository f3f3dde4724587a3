// A table that sorts by the column whose heading is clicked.
// A column has a `title`, a `value` for each row, and for numbers a `format`. A missing value sorts last.

function showTable(table, columns, rows, isAdvised = () => false) {
  const kindOf = (column) => ({ className: column.format ? "" : "text" });
  const body = element("tbody");
  const fill = (sorted) => body.replaceChildren(...sorted.map((row) => {
    const cells = columns.map((column) => {
      const value = column.value(row) ?? null;
      return element("td", kindOf(column), value === null ? "\u2013" : (column.format ?? String)(value));
    });
    return element("tr", { className: isAdvised(row) ? "advised" : "" }, ...cells);
  }));

  const headings = columns.map((column) => {
    const button = element("button", { type: "button" }, column.title);
    const heading = element("th", { scope: "col", ...kindOf(column) }, button);
    button.onclick = () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      fill([...rows].sort((one, other) => {
        const [first, second] = [column.value(one) ?? null, column.value(other) ?? null];
        if (first === null || second === null) return (first === null) - (second === null);
        return sign * (column.format ? first - second : first.localeCompare(second));
      }));
    };
    return heading;
  });
  fill(rows);
  table.replaceChildren(element("thead", {}, element("tr", {}, ...headings)), body);
}
