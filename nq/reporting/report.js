"use strict";
// Page text only ever becomes a text node, never markup.
const data = JSON.parse(document.getElementById("data").textContent);
const AT_ONCE = 50;
const SVG_TAGS = new Set(["svg", "line", "text", "polyline", "circle", "title"]);
const SCORES = { "exact-match": "exact match, as text", "token-f1": "token F1, as text", "long-f1": "long, by nq_eval", "short-f1": "short, by nq_eval", "pooled-nq-eval-f1": "pooled, by nq_eval", "kaggle-f1": "pooled, by Kaggle's rule" };
const isPair = data.runs.length > 1;
const names = isPair ? ["A", "B"] : ["predicted"];
const byId = (id) => document.getElementById(id);
const fixed = (value) => (value === null ? "\u2013" : value.toFixed(3));
const counted = (value) => value.toLocaleString("en");
const withInterval = ([value, low, high]) => `${fixed(value)} (${fixed(low)} to ${fixed(high)})`;
const isRight = (question, run) => data.successes.includes(question.runs[run].verdict);

function make(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat());
  return node;
}

function panel(title, ...content) {
  return make("section", {}, make("h2", {}, title), ...content);
}

function table(headers, rows) {
  const row = (tag, cells) => make("tr", {}, cells.map((cell) => make(tag, {}, cell)));
  return make("table", {}, row("th", headers), rows.map((cells) => row("td", cells)));
}

function curve(kind) {
  const x = (recall) => 36 + 200 * recall;
  const y = (precision) => 178 - 170 * precision;
  const parts = [0, 0.25, 0.5, 0.75, 1].flatMap((tick) => [
    make("line", { x1: x(0), x2: x(1), y1: y(tick), y2: y(tick) }),
    make("text", { x: x(tick), y: 192, "text-anchor": "middle" }, String(tick)),
    make("text", { x: 31, y: y(tick) + 4, "text-anchor": "end" }, String(tick)),
  ]);
  data.runs.forEach((run, number) => {
    const { points, chosen } = run.curves[kind];
    const about = `The chosen threshold: recall ${fixed(chosen[0])}, precision ${fixed(chosen[1])}`;
    parts.push(
      make("polyline", { class: `run-${number}`, points: points.map(([r, p]) => `${x(r)},${y(p)}`).join(" ") }),
      make("circle", { class: `run-${number}`, cx: x(chosen[0]), cy: y(chosen[1]), r: 5 }, make("title", {}, about)),
    );
  });
  parts.push(make("text", { x: x(0.5), y: 207, "text-anchor": "middle" }, "precision by recall; \u25cb is the threshold"));
  return make("svg", { width: 246, height: 212, role: "img" }, parts);
}

// Each filter is a menu, and each of its options a test of a question.
const filters = {};

function addFilter(key, title, options) {
  const menu = make("select", { id: key, "aria-label": title }, make("option", { value: "" }, `${title}: any`),
    Object.keys(options).map((name) => make("option", {}, name)));
  menu.addEventListener("change", applyFilters);
  byId("filters").append(menu);
  filters[key] = options;
}

function filterButton(key, name, about = "Show these questions") {
  const button = make("button", { type: "button", title: about }, name);
  button.addEventListener("click", () => {
    for (const other of Object.keys(filters)) byId(other).value = other === key ? name : "";
    byId("search").value = "";
    applyFilters();
    byId("filters").scrollIntoView();
  });
  return button;
}

function showOverview() {
  byId("inputs").append(
    make("div", {}, `${counted(data.questions.length)} questions from ${data.gold}`),
    ...data.runs.map((run, number) => make("div", { class: `run-${number}` }, `${names[number]}: ${run.path}`)),
  );
  const scores = Object.entries(SCORES).filter(([key]) => key in data.runs[0].scores).map(([key, title]) => [
    title,
    ...data.runs.map((run) => withInterval(run.scores[key])),
    ...(isPair ? [withInterval(data.difference[key])] : []),
  ]);
  byId("overview").append(
    panel("Scores as given, with 95% intervals", table(["", ...(isPair ? [...names, "A less B"] : ["score"])], scores)),
    panel("Long answers", curve(0)),
    panel("Short answers", curve(1)),
  );
}

function showBreakdowns() {
  const count = (test) => counted(data.questions.filter(test).length);
  const verdicts = Object.keys(data.verdicts);
  names.forEach((name, run) => addFilter(`verdict-${run}`, isPair ? `Outcome of ${name}` : "Outcome", {
    "any error": (question) => !isRight(question, run),
    ...Object.fromEntries(verdicts.map((verdict) => [verdict, (question) => question.runs[run].verdict === verdict])),
  }));
  const rows = verdicts.map((verdict) => [
    filterButton("verdict-0", verdict, data.verdicts[verdict]),
    ...names.map((_, run) => count(filters[`verdict-${run}`][verdict])),
  ]);
  byId("breakdowns").append(panel("Outcomes", table(["", ...(isPair ? names : ["questions"])], rows)));
  if (isPair) {
    const pairs = { "only A is right": [true, false], "only B is right": [false, true], "both are right": [true, true], "neither is right": [false, false] };
    addFilter("comparison", "A and B", Object.fromEntries(Object.entries(pairs).map(
      ([name, [a, b]]) => [name, (question) => isRight(question, 0) === a && isRight(question, 1) === b])));
    byId("breakdowns").append(panel("A and B", table(["", "questions"],
      Object.entries(filters.comparison).map(([name, test]) => [filterButton("comparison", name), count(test)]))));
  }
  const headers = ["", "questions", ...names.flatMap((name) => ["long", "short"].map((kind) => (isPair ? `${name} ${kind}` : kind)))];
  for (const { key, title, groups } of data.facets) {
    addFilter(key, title, Object.fromEntries(groups.map(([name]) => [name, (question) => question[key] === name])));
    byId("breakdowns").append(panel(`nq_eval's F1 by ${title.toLowerCase()}`, table(headers,
      groups.map(([name, size, ...f1s]) => [filterButton(key, name), counted(size), ...f1s.map(fixed)]))));
  }
}

function marked([text, bits]) {
  const classes = ["gold", "first", "second"].filter((_, bit) => bits & (1 << bit));
  return bits ? make("mark", { class: classes.join(" ") }, text) : text;
}

function card(question) {
  const outcome = (run, number) => {
    const said = (kind, text, index) => (run.given[index]
      ? `${kind} ${text} (${run.scores[index]})`
      : `no ${kind} answer${text ? `; its best was ${text} (${run.scores[index]})` : ""}`);
    return make("div", {},
      make("span", { class: `verdict${isRight(question, number) ? " success" : ""}`, title: data.verdicts[run.verdict] }, run.verdict),
      make("span", { class: `run-${number}` }, `${names[number]}: `),
      `${said("short", run.short && `\u201c${run.short}\u201d`, 1)} \u00b7 ${said("long", run.long, 0)}`);
  };
  const passage = ([owners, stretches]) => make("blockquote", { class: owners & 1 ? "is-gold" : "" },
    make("div", { class: "dim" }, ["gold", ...names].filter((_, bit) => owners & (1 << bit)).join(" and ")),
    stretches.map(marked));
  const shorts = question.shorts.map((text) => `\u201c${text}\u201d`).join(" or ");
  return make("article", {},
    make("h3", {}, question.question), make("span", { class: "dim" }, ` ${question.id}`),
    make("div", {}, `gold: ${shorts ? `short ${shorts}` : "no short answer"} \u00b7 ${question.long ? `long ${question.long}` : "no long answer"}`),
    question.runs.map(outcome), question.passages.map(passage));
}

function searchText(question) {
  question.text ??= [
    question.id, question.question, ...question.shorts, ...question.runs.map((run) => run.short),
    ...question.passages.map(([, stretches]) => stretches.map(([text]) => text).join("")),
  ].join("\n").toLowerCase();
  return question.text;
}

let matching = [];

function showMore() {
  const list = byId("questions");
  list.append(...matching.slice(list.children.length, list.children.length + AT_ONCE).map(card));
  byId("more").hidden = list.children.length === matching.length;
}

function applyFilters() {
  const tests = Object.keys(filters).filter((key) => byId(key).value).map((key) => filters[key][byId(key).value]);
  const sought = byId("search").value.trim().toLowerCase();
  if (sought) tests.push((question) => searchText(question).includes(sought));
  matching = data.questions.filter((question) => tests.every((test) => test(question)));
  byId("count").textContent = `${counted(matching.length)} of ${counted(data.questions.length)} questions.`;
  byId("questions").replaceChildren();
  showMore();
}

showOverview();
showBreakdowns();
byId("legend").append("Short answers: ", ...["gold", ...names].flatMap((name, bit) => [marked([name, 1 << bit]), " "]),
  make("span", { class: "dim" }, "Scores are in brackets; 0 is the threshold."));
byId("search").addEventListener("input", applyFilters);
byId("more").addEventListener("click", showMore);
applyFilters();
