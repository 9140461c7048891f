// The filters, by their names in the address. Each has a title, and a test of a question for each option.
const PAIRS = { "only A is right": [true, false], "only B is right": [false, true], "both are right": [true, true], "neither is right": [false, false] };
const WAYS = ["by an answer", "by a blank"]; // A run that seldom answers is often right by a blank.
const COMPARED = { both: [0, 1], long: [0], short: [1] }; // places in a run's `given` and `right`
const COMPARISONS = [
  ...Object.entries(PAIRS).flatMap(([pair, rights]) => [pair, ...(rights.includes(true) ? WAYS.map((way) => `${pair}, ${way}`) : [])]),
  "not compared",
];

function makeFilters(data) {
  const filters = new Map();
  const add = (key, title, names, test) => filters.set(key, { title, options: new Map(names.map((name) => [name, (question) => test(question, name)])) });
  const isRight = (run) => data.successes.includes(run.verdict);
  const isJudged = (run) => !data.unjudged.includes(run.verdict);
  const has = (run, name) => (name === "any error" ? isJudged(run) && !isRight(run) : run.verdict === name);
  const outcomes = ["any error", ...Object.keys(data.verdicts)];
  const isPair = data.runs.length > 1;
  add("outcome", isPair ? "Outcome of A or B" : "Outcome", outcomes, (question, name) => question.runs.some((run) => has(run, name)));
  if (isPair) {
    add("outcome-a", "Outcome of A", outcomes, (question, name) => has(question.runs[0], name));
    add("outcome-b", "Outcome of B", outcomes, (question, name) => has(question.runs[1], name));
    for (const [key, places] of Object.entries(COMPARED)) {
      const compare = ({ runs }) => {
        if (!runs.every(isJudged)) return ["not compared"];
        const [a, b] = runs.map((run) => (key === "both" ? isRight(run) : run.right[places[0]]));
        const pair = Object.keys(PAIRS).find((name) => PAIRS[name][0] === a && PAIRS[name][1] === b);
        return [pair, `${pair}, ${WAYS[places.some((place) => runs[a ? 0 : 1].given[place]) ? 0 : 1]}`];
      };
      const found = new Map(data.questions.map((question) => [question, compare(question)]));
      add(key, `A and B, ${key}`, COMPARISONS, (question, name) => found.get(question).includes(name));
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
