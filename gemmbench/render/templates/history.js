const [WIDTH, PAD] = [320, 6];
const percent = (change) => (change > 0 ? "+" : "") + (100 * change).toFixed(1) + "%";
const tone = (step) => (step.kind === "method" ? "quiet" : step.change > 0 ? "bad" : "good");

function shape(parent, tag, attributes) {
  const node = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function chart(row, chosen) {
  const known = row.times.filter((time) => time != null);
  if (!known.length) return "";
  const height = chosen ? 140 : 54;
  const [least, most] = [Math.min(row.level ?? Infinity, ...known), Math.max(row.level ?? 0, ...known)];
  // The scale spans at least 10%, so that noise looks like noise.
  const middle = (least + most) / 2, span = Math.max(most - least, 0.1 * middle);
  const last = Math.max(1, data.runs.length - 1);
  const x = (index) => (PAD + (index / last) * (WIDTH - 2 * PAD)).toFixed(1);
  const y = (time) => (height / 2 - ((time - middle) / span) * (height - 2 * PAD)).toFixed(1);
  const box = element("div");
  const svg = shape(box, "svg", { width: WIDTH, viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": `${least} to ${most} microseconds` });
  if (row.level) shape(svg, "path", { class: "level", d: `M0 ${y(row.level)}H${WIDTH}` });
  shape(svg, "path", { class: "fit", d: row.fit.map((piece) => `M${piece.map(([run, time]) => `${x(run)} ${y(time)}`).join("L")}h0`).join("") });
  for (const step of row.steps.filter(({ kind }) => kind !== "drift")) {
    shape(svg, "path", { class: `step ${tone(step)}`, d: `M${x(step.at)} 0V${height}`, "stroke-dasharray": step.confirmed ? "none" : "3 3" });
  }
  const d = row.times.map((time, i) => (time == null ? "" : row.times[i - 1] == null ? `M${x(i)} ${y(time)}h0` : `L${x(i)} ${y(time)}`));
  shape(svg, "path", { class: "times", d: d.join("") });
  for (const index of row.disturbed) shape(svg, "circle", { cx: x(index), cy: y(row.times[index]), r: 3 });
  const caption = box.appendChild(element("div", "", "quiet caption"));
  const read = (index) => {
    const time = row.times[index];
    caption.textContent = `${data.runs[index].date} ${data.runs[index].commit}: ${time == null ? "no time" : time + " \u00b5s"}`;
  };
  svg.onpointermove = svg.onpointerdown = (event) => {
    const { left, width } = svg.getBoundingClientRect();
    const along = (((event.clientX - left) / width) * WIDTH - PAD) / (WIDTH - 2 * PAD);
    read(Math.min(data.runs.length - 1, Math.max(0, Math.round(along * last))));
  };
  if (chosen) read(data.runs.length - 1);
  return box;
}

function story(row, chosen) {
  const list = element("ul");
  const add = (...parts) => list.appendChild(element("li")).append(...parts);
  if (row.since != null) add(`Since ${data.runs[row.since].date}: ${row.reason}`, row.changed && `. Changed then: ${row.changed}`);
  else if (row.reason) add(element("span", row.reason, "quiet"));
  const shown = chosen ? row.steps : row.steps.slice(-3);
  for (const step of shown.toReversed()) {
    const [size] = step.text.split(" ");
    add(element("span", size, tone(step)), step.text.slice(size.length));
  }
  if (shown.length < row.steps.length) add(element("span", `and ${row.steps.length - shown.length} earlier`, "quiet"));
  if (row.command) add(element("span", "To accept: ", "quiet"), element("code", row.command));
  for (const { at, kind, note, undo } of row.accepted) {
    add(`Accepted (${kind}) as of ${data.runs[at].date}`, note && `: ${note}`);
    if (undo) add(element("span", "To take back: ", "quiet"), element("code", undo));
  }
  if (chosen) for (const name of ["config", "kernels"]) if (row[name]) add(`${name}: `, element("code", row[name]));
  return list.children.length ? list : "";
}

liveTable(data.rows, [
  problemColumn,
  textColumn("provider"),
  textColumn("verdict", (row) => row.verdict && element("span", row.verdict, row.since == null ? "quiet" : `kind ${row.verdict}`)),
  textColumn("status", statusCell),
  numberColumn("latest \u00b5s", "latest", timeText),
  numberColumn("vs level", "change", percent),
  { title: "history", show: chart },
  { title: "what happened", show: story },
], (row) => searchable(
  { ...row.columns, provider: row.provider.split(" ")[0], status: row.status, verdict: row.verdict },
  row.config,
  [row.problem, row.provider, row.status, row.verdict, row.reason, row.changed, row.kernels, ...row.steps.map((step) => step.text), ...row.accepted.map(({ note }) => note)],
));
