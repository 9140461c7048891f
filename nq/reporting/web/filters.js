// The filters, by their names in the address. Each has a title, and a test of a question for each option.
const PAIRS = { "only A is right": [true, false], "only B is right": [false, true], "both are right": [true, true], "neither is right": [false, false] };

function makeFilters(data) {
  const filters = new Map();
  const add = (key, title, names, test) => filters.set(key, { title, options: new Map(names.map((name) => [name, (question) => test(question, name)])) });
  const isRight = (run) => data.successes.includes(run.verdict);
  const has = (run, name) => (name === "any error" ? !isRight(run) : run.verdict === name);
  const outcomes = ["any error", ...Object.keys(data.verdicts)];
  const isPair = data.runs.length > 1;
  add("outcome", isPair ? "Outcome of A or B" : "Outcome", outcomes, (question, name) => question.runs.some((run) => has(run, name)));
  if (isPair) {
    add("outcome-a", "Outcome of A", outcomes, (question, name) => has(question.runs[0], name));
    add("outcome-b", "Outcome of B", outcomes, (question, name) => has(question.runs[1], name));
    for (const [key, judge] of [["both", isRight], ["long", (run) => run.right[0]], ["short", (run) => run.right[1]]]) {
      add(key, `A and B, ${key}`, Object.keys(PAIRS), (question, name) => question.runs.every((run, number) => judge(run) === PAIRS[name][number]));
    }
  }
  for (const { key, title, groups } of data.facets) {
    add(key, title, groups.map(([name]) => name), (question, name) => question[key] === name);
  }
  return filters;
}

function filterMenu([key, { title, options }]) {
  return make("label", {}, title, make("select", { id: key, autocomplete: "off" },
    make("option", { value: "" }, "any"), [...options.keys()].map((name) => make("option", {}, name))));
}
