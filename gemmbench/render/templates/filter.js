// The terms of --filter, read as suite/filters.py reads them: column=a,b, column!=a, column>10, or plain text.
const TERM = /^\s*(\w+(?:-\w+)*|)\s*(!=|<=|>=|==|=|<|>)(.*)$/s;
const INNER_TERM = /[\s,](\w+(?:-\w+)*)\s*(?:!=|[<>=])/g;
const NUMBER = /^\+?(0|[1-9][0-9_]{0,24})(\.[0-9]{1,2})?$/;
const WILDCARDS = /^[0-9!\]-]*[*?[][0-9*?![\]-]*$/;
const COMPARISONS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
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

function columnOf(key) {
  const name = key.replaceAll("-", "_");
  return lookUp(vocabulary.columns, name) ?? name;
}

// Gives a test of { columns, text }, whose columns each hold a list of values. It throws on a bad term.
// `known` says for each column whether it holds only numbers.
function parseTerm(term, known) {
  const parts = term.match(TERM);
  if (!parts) {
    const dtype = respelt("dtype", term);
    return (row) => row.text.includes(term) || row.columns.get("dtype")[0] === dtype;
  }
  const [column, sign, text] = [columnOf(parts[1]), parts[2], parts[3]];
  const refuse = (why) => { throw new Error(`cannot filter by '${term}': ${why}`); };
  const number = (text) => (NUMBER.test(text) ? Number(text.replaceAll("_", "")) : refuse(`${column} takes a number, not '${text}'`));
  const anyValue = (test) => (row) => (row.columns.get(column) ?? []).some(test) !== (sign === "!=");
  if (!known.has(column)) refuse(`there is no column '${column}'; choose from: ${[...known.keys()].join(", ")}`);
  for (const [, key] of text.matchAll(INNER_TERM)) if (known.has(columnOf(key))) refuse(`${key} needs a term of its own`);
  if (sign in COMPARISONS) {
    if (!known.get(column)) refuse(`${column} is not a number, so it takes only = and !=`);
    const bound = number(text.trim());
    return anyValue((value) => COMPARISONS[sign](value, bound));
  }
  const tests = text.split(",").map((part) => {
    const pattern = respelt(column, part.trim());
    const exact = known.get(column) && !WILDCARDS.test(pattern) ? String(number(pattern)) : pattern;
    const regex = wildcard(exact);
    return (value) => String(value) === exact || regex.test(value);
  });
  return anyValue((value) => tests.some((test) => test(value)));
}

// Spaces part the terms, but not in double quotes, around a comma, or around the sign after a column's name.
function splitTerms(text, known) {
  const closedUp = text.replace(/"[^"]*"|\s*,\s*|([\w-]+)\s*(!=|[<>=]=?)(\s*)(?=([\w-]+\s*(?:!=|[<>=]))?)/g, (whole, key, sign, space, nextTerm) => {
    if (!key) return whole.startsWith('"') ? whole : ",";
    return known.has(columnOf(key)) ? key + sign + (nextTerm ? space : "") : whole;
  });
  return (closedUp.match(/(?:"[^"]*"|[^\s"])+/g) ?? []).map((term) => term.replaceAll('"', ""));
}

function parseFilter(text, known) {
  const tests = splitTerms(text.toLowerCase(), known).map((term) => parseTerm(term, known));
  return (row) => tests.every((test) => test(row));
}

// A config's keys are columns too, where the row has none of that name.
function searchable(columns, config, words) {
  const typed = ([key, value]) => [key, NUMBER.test(value) ? Number(value) : value];
  const pairs = config.split(" ").filter((word) => word.includes("=")).map((word) => typed(word.split("=", 2)));
  const values = (value) => [value].flat().map((part) => (typeof part === "number" ? part : String(part).toLowerCase()));
  const entries = [...pairs, ...Object.entries(columns)].map(([name, value]) => [name.toLowerCase(), values(value)]);
  return { columns: new Map(entries), text: [...words, config].join(" ").toLowerCase() };
}
