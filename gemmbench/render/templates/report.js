function details(row, chosen) {
  const box = Object.assign(element("details"), { open: chosen });
  box.append(element("summary", "repeat"));
  if (row.config) box.append(element("p", `${row.config} (${row.config_source})`));
  if (row.kernels) box.append(element("p", `kernels: ${row.kernels}`));
  if (row.detail) box.append(element("p", row.detail));
  box.append(element("code", row.command));
  return box;
}

for (const row of data.rows) Object.assign(row, data.cases[row.case]);
liveTable(data.rows, [
  problemColumn,
  textColumn("provider"),
  textColumn("status", statusCell),
  textColumn("verdict"),
  numberColumn("\u00b5s", "latency_us", timeText),
  numberColumn("TFLOPS", "tflops", (value) => (value < 10 ? value.toPrecision(3) : value.toFixed(1))),
  numberColumn("GB/s", "gbps", (value) => value.toFixed(0)),
  numberColumn("roofline", "roofline", (value) => (100 * value).toFixed(0) + "%"),
  numberColumn("error", "rel_error", (value) => value.toExponential(1)),
  textColumn("flags"),
  { title: "config and command", show: details },
], (row) => searchable(
  { ...row.columns, provider: row.provider.split(" ")[0], status: row.status, verdict: row.verdict, flags: row.flags.split(" ") },
  row.config,
  [row.problem, row.provider, row.status, row.verdict, row.flags, row.kernels, row.detail],
));
