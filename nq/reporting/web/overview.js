// The scores, the curves, and the tables of counts.
const SCORES = { "exact-match": "exact match, as text", "token-f1": "token F1, as text", "long-f1": "long F1, by nq_eval", "short-f1": "short F1, by nq_eval", "pooled-nq-eval-f1": "pooled F1, by nq_eval", "kaggle-f1": "pooled F1, by Kaggle's rule" };
const withInterval = ([value, low, high]) => [fixed(value), " ", make("span", { class: "interval" }, `(${fixed(low)} to ${fixed(high)})`)];

function panel(id, title, ...content) {
  return make("section", { id }, make("h2", {}, title), content);
}

function figures(headers, rows) {
  return make("table", { class: "figures" },
    make("thead", {}, make("tr", {}, ["", ...headers].map((header) => make("th", { scope: "col" }, header)))),
    make("tbody", {}, rows.map(([name, ...cells]) => make("tr", {}, make("th", { scope: "row" }, name), cells.map((cell) => make("td", {}, cell))))));
}

// The two runs differ in shape too, for those who cannot tell the colours apart.
function runMarker(run, x, y) {
  return run
    ? make("rect", { class: "run-1", x: x - 4, y: y - 4, width: 8, height: 8 })
    : make("circle", { class: "run-0", cx: x, cy: y, r: 5 });
}

function thresholdOf(run, kind) {
  const own = Object.entries(run.thresholds).filter(([name]) => name.startsWith(kind)).map(([name, value]) => {
    const title = [...name.split("_").slice(1), "threshold"].join(" ");
    return `${title} ${value === null ? "infinite" : decimals(value)}`;
  });
  return own.join(", ") || "threshold 0, on the scores shown";
}

function curve(data, kind, index) {
  const x = (recall) => 52 + 216 * recall;
  const y = (precision) => 168 - 160 * precision;
  const parts = [0, 0.25, 0.5, 0.75, 1].map((tick) => [
    make("line", { class: "grid", x1: x(0), x2: x(1), y1: y(tick), y2: y(tick) }),
    make("text", { x: x(tick), y: 184, "text-anchor": "middle" }, String(tick)),
    make("text", { x: 45, y: y(tick) + 4, "text-anchor": "end" }, String(tick)),
  ]);
  const curves = data.runs.map((run) => run.curves[index]);
  parts.push(
    make("text", { class: "axis", x: x(0.5), y: 201, "text-anchor": "middle" }, "Recall"),
    make("text", { class: "axis", transform: `translate(12 ${y(0.5)}) rotate(-90)`, "text-anchor": "middle" }, "Precision"),
    curves.map(({ points }, run) => make("polyline", { class: `run-${run}`, points: points.map(([r, p]) => `${x(r)},${y(p)}`).join(" ") })),
    curves.map(({ chosen }, run) => runMarker(run, x(chosen[0]), y(chosen[1]))),
  );
  const legend = curves.map(({ chosen }, run) => make("li", {},
    make("svg", { width: 34, height: 14, "aria-hidden": true }, make("polyline", { class: `run-${run}`, points: "0,8 34,8" }), runMarker(run, 17, 8)),
    make("span", {}, make("b", { class: `run-${run}` }, runNames(data)[run]), `: ${thresholdOf(data.runs[run], kind)}`, make("br", {}),
      dim(`precision ${fixed(chosen[1])}, recall ${fixed(chosen[0])}`))));
  return [
    make("svg", { class: "curve", width: 280, height: 206, role: "img", "aria-label": `Precision by recall, of ${kind} answers` }, parts),
    make("ul", { class: "key" }, legend),
  ];
}

// What the scores do with the questions that cannot be judged.
function caveats(data) {
  const total = counted(data.questions.length);
  const notInPage = data.questions.filter(({ kind }) => kind === "not in page").length;
  const asText = "exact-match" in data.runs[0].scores ? ", and the scores as text count them as wrong" : "";
  const lines = data.runs.map((_, number) => {
    const size = data.questions.filter(({ runs }) => runs[number].verdict === "not run").length;
    return size && `Not run: ${data.difference ? `${runNames(data)[number]}'s` : "the"} evidence lacks ${counted(size)} of the ${total} questions. F1 counts them as blank${asText}.`;
  });
  lines.push(notInPage && `Gold not in page: ${counted(notInPage)} of the ${total} questions. The scores as text count all ${total}, and the other scores the remaining ${counted(data.questions.length - notInPage)}.`);
  return lines.filter(Boolean).map((line) => make("p", { class: "caveat" }, line));
}

// For the pinned bar, which has no room for the folders that both paths start with.
function shortPaths(data) {
  const paths = data.runs.map(({ path }) => path.split("/"));
  const start = paths[0].findIndex((part, place) => part !== paths[1][place]);
  return paths.map((parts, number) => make("span", { class: `run-${number}` }, `${runNames(data)[number]}: ${parts.slice(Math.max(0, start)).join("/")}`));
}

function showOverview(data) {
  const names = runNames(data);
  byId("inputs").append(
    make("div", {}, `${counted(data.questions.length)} questions from ${data.gold}`),
    ...data.runs.map((run, number) => make("div", { class: `run-${number}` }, `${names[number]}: ${run.path}`)),
    ...caveats(data),
  );
  if (data.difference) byId("runs").append(...shortPaths(data));
  const scores = Object.entries(SCORES).filter(([key]) => key in data.runs[0].scores).map(([key, title]) => [
    title, ...[...data.runs.map((run) => run.scores), data.difference].filter(Boolean).map((scores) => withInterval(scores[key])),
  ]);
  const columns = data.runs.map((run, number) =>
    (data.difference ? names[number] : "score") + (run.trainedOn ? ` (${counted(run.trainedOn)} trained on)` : ""));
  byId("overview").append(
    panel("scores", "Scores as given, with 95% intervals", figures(data.difference ? [...columns, "A \u2212 B"] : columns, scores)),
    panel("long-curve", "Long answers", curve(data, "long", 0)),
    panel("short-curve", "Short answers", curve(data, "short", 1)),
  );
}

function showBreakdowns(data, filters) {
  const names = runNames(data);
  const isPair = names.length > 1;
  const button = (key, name, text = name, more = {}) => make("button", { type: "button", "data-filter": key, "data-option": name, ...more }, text);
  const count = (key, name) => button(key, name, "", { class: "count" }); // showCounts fills it.
  const occurs = (key, name) => data.questions.some(filters.get(key).options.get(name));
  const outcomes = Object.entries(data.verdicts).filter(([verdict]) => !data.unjudged.includes(verdict) || occurs("outcome", verdict)).map(([verdict, meaning]) => [
    [button("outcome", verdict), " ", make("span", { class: "meaning" }, meaning)],
    ...(isPair ? ["outcome-a", "outcome-b"] : ["outcome"]).map((key) => count(key, verdict)),
  ]);
  const others = data.facets.map(({ key, title, groups }) => panel(`by-${key}`, `nq_eval's F1 by ${title.toLowerCase()}`, figures(
    ["questions", ...names.flatMap((name) => ["long", "short"].map((kind) => (isPair ? `${name} ${kind}` : kind)))],
    groups.map(([name, , ...f1s]) => [button(key, name), count(key, name), ...f1s.map(fixed)]),
  ), make("p", { class: "dim" }, "Each F1 is of its whole group, whatever the filters.")));
  if (isPair) {
    const keys = Object.keys(COMPARED);
    const rows = COMPARISONS.filter((name) => name !== "not compared" || occurs("both", name)).map((name) => {
      const way = name.split(", ")[1];
      return [way ? button("both", name, way, { class: "way", "aria-label": name }) : button("both", name), ...keys.map((key) => count(key, name))];
    });
    others.unshift(panel("comparison", "A and B, by answer", figures(keys, rows),
      make("p", { class: "dim" }, "By a blank: no answer is due, and none was given.")));
  }
  byId("breakdowns").append(
    panel("outcomes", "Outcomes", figures(isPair ? names : ["questions"], outcomes),
      make("p", { class: "dim" }, "Counts follow the filters and the search. Click one to list its questions. A row's name turns its filter on or off.")),
    ...others,
  );
}

// A click on a count replaces its own filter and keeps the rest, so `passing` leaves that one out.
function showCounts(filters, passing) {
  for (const [key, { title, options }] of filters) {
    const questions = passing(key);
    for (const button of document.querySelectorAll(`.count[data-filter="${key}"]`)) {
      button.textContent = counted(questions.filter(options.get(button.dataset.option)).length);
      button.setAttribute("aria-label", `${title}: ${button.dataset.option}, ${button.textContent}`);
    }
  }
}
