// A table whose filter, order and chosen row live in the URL. Users' text enters the page only as text nodes.
const PAGE = 200;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// A column has a title, and a value(row) to sort by, a show(row) that gives text or a node, or both.
// One that sorts has a key for the URL. describe(row) gives what the filter searches.
function liveTable(rows, columns, describe) {
  const [table, filter, count, more, all] = ["rows", "filter", "count", "more", "all"].map((id) => document.getElementById(id));
  const head = table.createTHead().insertRow();
  const body = table.createTBody();
  const described = new Map(rows.map((row) => [row, describe(row)]));
  const known = new Map();
  for (const { columns } of described.values()) {
    for (const [name, values] of columns) known.set(name, known.get(name) !== false && typeof values[0] === "number");
  }
  const asked = (name) => new URLSearchParams(location.search).get(name) ?? "";
  const limit = () => history.state?.limit ?? PAGE; // there, it survives Back and a reload
  let typing = false; // one phrase is one step of the browser's history

  // A new filter takes the place of the linked row; a new order keeps it, and as many rows as were shown.
  function go(changes, replace = false) {
    const keep = !("filter" in changes);
    const query = Object.entries({ filter: asked("filter"), sort: asked("sort"), row: keep && asked("row"), ...changes }).filter(([, value]) => value);
    const address = location.pathname + (query.length ? "?" + new URLSearchParams(query) : "");
    history[replace ? "replaceState" : "pushState"](keep ? history.state : null, "", address);
    typing = false;
    draw();
  }

  function ordered(found) {
    const sign = asked("sort").startsWith("-") ? -1 : 1;
    const column = columns.find(({ key }) => key === asked("sort").replace(/^-/, ""));
    for (const cell of head.cells) cell.removeAttribute("aria-sort");
    if (!column) return found;
    head.cells[columns.indexOf(column)].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = column.number ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    return found.sort((first, second) => {
      const [a, b] = [column.value(first), column.value(second)];
      return a == null || b == null ? (a == null) - (b == null) : sign * compare(a, b); // blanks stay last
    });
  }

  function draw() {
    let found = [];
    let trouble = "";
    try {
      const matches = parseFilter(asked("filter"), known);
      found = rows.filter((row) => (asked("row") ? row.id === asked("row") : matches(described.get(row))));
      if (asked("row") && !found.length) trouble = "The linked row is not on this page; the link may be out of date.";
    } catch (error) {
      trouble = error.message;
    }
    count.textContent = trouble || `${found.length} of ${rows.length} rows`;
    count.className = trouble ? "bad" : "quiet";
    body.replaceChildren();
    for (const row of ordered(found).slice(0, limit())) {
      const line = body.insertRow();
      for (const column of columns) {
        const cell = line.insertCell();
        cell.className = column.number ? "number" : column.value ? "" : "wide";
        cell.dataset.title = column.title;
        cell.append((column.show ?? column.value)(row, Boolean(asked("row"))) ?? "");
      }
    }
    more.hidden = found.length <= limit();
    all.hidden = found.length === rows.length;
  }

  function restore() {
    filter.value = asked("filter");
    typing = false;
    draw();
  }

  for (const column of columns) {
    const cell = head.appendChild(element("th", column.value ? "" : column.title, column.number ? "number" : ""));
    const sort = () => go({ sort: asked("sort") === column.key ? "-" + column.key : column.key });
    if (column.value) cell.appendChild(element("button", column.title)).onclick = sort;
  }
  filter.oninput = () => { go({ filter: filter.value }, typing); typing = true; };
  filter.onchange = () => { typing = false; };
  more.onclick = () => { history.replaceState({ limit: limit() + 5 * PAGE }, ""); draw(); };
  all.onclick = (event) => { event.preventDefault(); filter.value = ""; go({ filter: "" }); };
  addEventListener("popstate", restore);
  // After the images above have their size, and not where the browser goes back to where the reader was.
  addEventListener("load", () => {
    if (location.search && !location.hash && performance.getEntriesByType("navigation")[0]?.type === "navigate") filter.scrollIntoView();
  });
  restore();
}

const problemColumn = {
  title: "problem",
  key: "problem",
  value: (row) => row.problem,
  show: (row) => Object.assign(element("a", row.problem), { href: `?row=${row.id}` }),
};
const textColumn = (key, show) => ({ title: key, key, value: (row) => row[key] || null, show });
const numberColumn = (title, key, format) => ({ title, key, number: true, value: (row) => row[key], show: (row) => (row[key] == null ? "" : format(row[key])) });
const timeText = (value) => value.toFixed(value < 100 ? 2 : 1);

function statusCell(row) {
  const calm = ["unsupported", "unavailable", "absent"].includes(row.status);
  return element("span", row.status, row.status === "ok" ? "" : calm ? "quiet" : "bad");
}

const data = JSON.parse(document.getElementById("data").textContent);
