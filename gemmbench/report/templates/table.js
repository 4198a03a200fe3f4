// A table to filter and sort. Users' text enters the page only as text nodes.
const PAGE = 200;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// A column has a title, a value(row) to sort by, and optionally show(row), which gives text or a node.
function liveTable(rows, columns, words) {
  const [table, filter, count, more] = ["rows", "filter", "count", "more"].map((id) => document.getElementById(id));
  const head = table.createTHead().insertRow();
  const body = table.createTBody();
  const searchable = new Map(rows.map((row) => [row, words(row).toLowerCase()]));
  let limit = PAGE;

  function draw() {
    const terms = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = rows.filter((row) => terms.every((term) => searchable.get(row).includes(term)));
    body.replaceChildren();
    for (const row of found.slice(0, limit)) {
      const line = body.insertRow();
      for (const column of columns) {
        const cell = line.insertCell();
        cell.className = column.number ? "number" : "";
        cell.append((column.show ?? column.value)(row) ?? "");
      }
    }
    count.textContent = `${found.length} of ${rows.length} rows`;
    more.hidden = found.length <= limit;
  }

  function sortBy(column, cell) {
    const sign = cell.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of head.cells) other.removeAttribute("aria-sort");
    cell.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = column.number ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    rows.sort((first, second) => {
      const [a, b] = [column.value(first), column.value(second)];
      return a == null || b == null ? (a == null) - (b == null) : sign * compare(a, b); // blanks stay last
    });
    draw();
  }

  for (const column of columns) {
    const cell = head.appendChild(element("th", column.value ? "" : column.title, column.number ? "number" : ""));
    if (column.value) cell.appendChild(element("button", column.title)).onclick = () => sortBy(column, cell);
  }
  filter.oninput = () => { limit = PAGE; draw(); };
  more.onclick = () => { limit += 5 * PAGE; draw(); };
  draw();
}

function statusCell(row) {
  const calm = ["ok", "unsupported", "unavailable", "absent"].includes(row.status);
  return element("span", row.status, row.status === "ok" ? "" : calm ? "quiet" : "bad");
}

const data = JSON.parse(document.getElementById("data").textContent);
