function figure(title, key, format) {
  return { title, number: true, value: (row) => row[key], show: (row) => (row[key] == null ? "" : format(row[key])) };
}

function details(row) {
  const box = element("details");
  box.append(element("summary", "repeat"));
  if (row.config) box.append(element("p", `${row.config} (${row.config_source})`));
  if (row.kernels) box.append(element("p", `kernels: ${row.kernels}`));
  if (row.detail) box.append(element("p", row.detail));
  box.append(element("code", row.command));
  return box;
}

liveTable(data, [
  { title: "problem", value: (row) => row.problem },
  { title: "provider", value: (row) => row.provider },
  { title: "status", value: (row) => row.status, show: statusCell },
  figure("\u00b5s", "latency_us", (value) => value.toFixed(value < 100 ? 2 : 1)),
  figure("TFLOPS", "tflops", (value) => (value < 10 ? value.toPrecision(3) : value.toFixed(1))),
  figure("GB/s", "gbps", (value) => value.toFixed(0)),
  figure("roofline", "roofline", (value) => (100 * value).toFixed(0) + "%"),
  figure("error", "rel_error", (value) => value.toExponential(1)),
  { title: "flags", value: (row) => row.flags },
  { title: "config and command", show: details },
], (row) => [row.problem, row.provider, row.status, row.flags, row.config, row.kernels].join(" "));
