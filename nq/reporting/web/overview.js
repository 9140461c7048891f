// The scores, the curves, and the tables of counts.
const SCORES = { "exact-match": "exact match, as text", "token-f1": "token F1, as text", "long-f1": "long, by nq_eval", "short-f1": "short, by nq_eval", "pooled-nq-eval-f1": "pooled, by nq_eval", "kaggle-f1": "pooled, by Kaggle's rule" };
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

function showOverview(data) {
  const names = runNames(data);
  byId("inputs").append(
    make("div", {}, `${counted(data.questions.length)} questions from ${data.gold}`),
    ...data.runs.map((run, number) => make("div", { class: `run-${number}` }, `${names[number]}: ${run.path}`)),
  );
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
  const count = (key, name) => {
    const { title, options } = filters.get(key);
    const size = counted(data.questions.filter(options.get(name)).length);
    return button(key, name, size, { "aria-label": `${title}: ${name}, ${size}` });
  };
  const outcomes = Object.entries(data.verdicts).map(([verdict, meaning]) => [
    [button("outcome", verdict), " ", make("span", { class: "meaning" }, meaning)],
    ...(isPair ? ["outcome-a", "outcome-b"] : ["outcome"]).map((key) => count(key, verdict)),
  ]);
  const others = data.facets.map(({ key, title, groups }) => panel(`by-${key}`, `nq_eval's F1 by ${title.toLowerCase()}`, figures(
    ["questions", ...names.flatMap((name) => ["long", "short"].map((kind) => (isPair ? `${name} ${kind}` : kind)))],
    groups.map(([name, , ...f1s]) => [button(key, name), count(key, name), ...f1s.map(fixed)]),
  )));
  if (isPair) {
    const keys = ["both", "long", "short"];
    others.unshift(panel("comparison", "A and B, by answer", figures(keys,
      Object.keys(PAIRS).map((name) => [button("both", name), ...keys.map((key) => count(key, name))]))));
  }
  byId("breakdowns").append(
    panel("outcomes", "Outcomes", figures(isPair ? names : ["questions"], outcomes),
      make("p", { class: "dim" }, "Click a name or a count to add it to the filters, and again to take it off.")),
    ...others,
  );
}
