const [WIDTH, HEIGHT, PAD] = [360, 54, 5];
const percent = (change) => (change > 0 ? "+" : "") + (100 * change).toFixed(1) + "%";

function shape(parent, tag, attributes) {
  const node = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function chart(row) {
  const known = row.times.filter((time) => time != null);
  const box = element("div");
  if (!known.length) return box;
  const [least, most] = [known.reduce((a, b) => Math.min(a, b)), known.reduce((a, b) => Math.max(a, b))];
  // The scale spans at least 10%, so that noise looks like noise.
  const middle = (least + most) / 2, span = Math.max(most - least, 0.1 * middle);
  const last = Math.max(1, data.runs.length - 1);
  const x = (index) => (PAD + (index / last) * (WIDTH - 2 * PAD)).toFixed(1);
  const y = (time) => (HEIGHT / 2 - ((time - middle) / span) * (HEIGHT - 2 * PAD)).toFixed(1);
  const svg = shape(box, "svg", { width: WIDTH, height: HEIGHT, role: "img", "aria-label": `${least} to ${most} microseconds` });
  for (const step of row.change_points) {
    const stroke = step.change > 0 ? "#b3261e" : "#1a7f37";
    shape(svg, "path", { class: "step", d: `M${x(step.at)} 0V${HEIGHT}`, stroke, "stroke-dasharray": step.confirmed ? "none" : "3 3" });
  }
  const d = row.times.map((time, i) => (time == null ? "" : row.times[i - 1] == null ? `M${x(i)} ${y(time)}h0` : `L${x(i)} ${y(time)}`));
  shape(svg, "path", { d: d.join(""), fill: "none", stroke: "#0072b2", "stroke-width": 1.5, "stroke-linecap": "round" });
  const tip = shape(svg, "title", {});
  svg.onmousemove = (event) => {
    const index = Math.min(data.runs.length - 1, Math.max(0, Math.round(((event.offsetX - PAD) / (WIDTH - 2 * PAD)) * last)));
    const time = row.times[index];
    tip.textContent = `${data.runs[index].date} ${data.runs[index].commit}: ${time == null ? "no time" : time + " \u00b5s"}`;
  };
  return box;
}

function stepList(row) {
  const list = element("ul");
  for (const step of row.change_points.slice(-4).reverse()) {
    const since = ` since ${data.runs[step.at].date}${step.confirmed ? "" : " (unconfirmed)"}: `;
    list.appendChild(element("li")).append(element("span", percent(step.change), step.change > 0 ? "bad" : "good"), since, step.cause || "no recorded change");
  }
  if (row.change_points.length > 4) list.append(element("li", `and ${row.change_points.length - 4} earlier`, "quiet"));
  return list;
}

for (const row of data.rows) {
  row.net = row.change_points.length ? row.change_points.reduce((total, step) => total * (1 + step.change), 1) - 1 : null;
  row.latest = row.status === "ok" ? row.times.at(-1) : null;
}
data.rows.sort((a, b) => Math.max(0, b.net) - Math.max(0, a.net));
liveTable(data.rows, [
  { title: "problem", value: (row) => row.problem },
  { title: "provider", value: (row) => row.provider },
  { title: "status", value: (row) => row.status, show: statusCell },
  { title: "latest \u00b5s", number: true, value: (row) => row.latest },
  { title: "net change", number: true, value: (row) => row.net, show: (row) => (row.net == null ? "" : percent(row.net)) },
  { title: "history", show: chart },
  { title: "steps, and what changed then", show: stepList },
], (row) => [row.problem, row.provider, row.status, ...row.change_points.map((step) => step.cause)].join(" "));
