// The terms of --filter: column=a,b and column!=a, with wildcards, or plain text. Quotes keep spaces in a term.
const lookUp = (table, key) => (table && Object.hasOwn(table, key) ? table[key] : undefined);

function respelt(column, text) {
  const name = column.endsWith("dtype") ? text.replace(/^torch\./, "").replaceAll("-", "_") : text;
  return lookUp(lookUp(vocabulary.values, column), name) ?? name;
}

function wildcard(pattern) {
  const source = pattern.replace(/[.+^${}()|\\]/g, "\\$&").replace(/\*+/g, ".*").replaceAll("?", ".").replaceAll("[!", "[^");
  try {
    return new RegExp(`^${source}$`, "s");
  } catch {
    return /$^./; // half-typed brackets
  }
}

// Gives a test of { columns, text }, whose columns each hold a list of values. It throws on an unknown column.
function parseTerm(term, known) {
  const parts = term.match(/^(.*?)(!?)=(.*)$/s);
  if (!parts) {
    const dtype = respelt("dtype", term);
    return (row) => row.text.includes(term) || row.columns.get("dtype")[0] === dtype;
  }
  const key = parts[1].trim().replaceAll("-", "_");
  const column = lookUp(vocabulary.columns, key) ?? key;
  if (!known.has(column)) throw new Error(`cannot filter by "${column}"; choose from: ${[...known].join(", ")}`);
  const spelt = parts[3].split(",").map((pattern) => respelt(column, pattern.trim()));
  const patterns = spelt.map(wildcard);
  const matches = (value) => spelt.includes(value) || patterns.some((pattern) => pattern.test(value));
  return (row) => (row.columns.get(column) ?? []).some(matches) !== Boolean(parts[2]);
}

function parseFilter(text, known) {
  const terms = text.toLowerCase().match(/(?:"[^"]*"|[^\s"])+/g) ?? [];
  const tests = terms.map((term) => parseTerm(term.replaceAll('"', ""), known));
  return (row) => tests.every((test) => test(row));
}

// A config's keys are columns too, where the row has none of that name.
function searchable(columns, config, words) {
  const pairs = config.split(" ").filter((word) => word.includes("=")).map((word) => word.split("=", 2));
  const values = (value) => [value].flat().map((part) => String(part).toLowerCase());
  const entries = [...pairs, ...Object.entries(columns)].map(([name, value]) => [name.toLowerCase(), values(value)]);
  return { columns: new Map(entries), text: [...words, config].join(" ").toLowerCase() };
}
