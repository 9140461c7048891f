// One question: its gold, each run's answers, and their passages.
const MARKS = ["gold", "first", "second", "first-withheld", "second-withheld"]; // by bit
const WORDY_CELL = 24; // characters

function mark(bits, text) {
  return make("mark", { class: MARKS.filter((_, bit) => bits & (1 << bit)).join(" ") }, text);
}

function marksLegend(names) {
  const runs = names.flatMap((name, run) => [mark(2 << run, name), mark(8 << run, `${name} (withheld)`)]);
  return [dim("Short answers: "), ...joined([mark(1, "gold"), ...runs], " \u00b7 "), dim(". A score is the margin over the threshold. Below 0, the answer is withheld.")];
}

function drawn(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  if (tag === "mark") return mark(attributes.bits, children);
  const element = make(tag, attributes, children.map(drawn));
  if ((tag === "td" || tag === "th") && element.textContent.length > WORDY_CELL) element.classList.add("wordy");
  return element;
}

const place = ({ words, kind = "other", page }) =>
  page ? `${kind === "other" ? "passage" : kind} of ${page}` : kind === "other" ? `words ${words}` : `${kind} at ${words}`;

function passage({ roles, words, kind, page, nodes }, names) {
  const whose = roles.map(([owner, role]) => {
    const name = ["gold", ...names][owner];
    const text = { long: name, withheld: `${name} (withheld)`, around: `around ${names[1] ? `${name}'s` : "the predicted"} short answer` }[role];
    return make("b", owner ? { class: `run-${owner - 1}` } : {}, text);
  });
  const body = make("div", { class: "text" }, nodes.map(drawn));
  for (const table of body.querySelectorAll("table:not(table table)")) {
    const box = make("div", { class: "scroll" });
    table.replaceWith(make("p", { class: "note", hidden: "" }), box);
    box.append(table);
  }
  const classes = [roles[0][0] ? "" : "is-gold", roles.some(([, role]) => role === "long") ? "" : "is-withheld"];
  return make("blockquote", { class: classes.join(" ").trim() },
    make("div", { class: "whose" }, joined(whose, ", "), dim(` \u00b7 ${place({ words, kind, page })}`)),
    body,
    body.querySelector(".missing")
      ? make("p", { class: "note" }, "A hatched row has fewer cells than its header, so its cells may belong in other columns. NQ has a cell that spans rows only in the first of them.")
      : []);
}

// Each span has its own quotation marks. YES, NO and bare positions have none.
function shortAnswer(text, spans) {
  if (spans.length) return joined(spans.map((span) => make("q", {}, span)), " + ");
  return /^\d/.test(text) ? `words ${text}` : make("span", { class: "searched" }, text);
}

function runRow(run, name, number, data, long) {
  const tone = data.successes.includes(run.verdict) ? "success" : data.unjudged.includes(run.verdict) ? "unjudged" : "";
  const cell = (kind, index, best) => {
    const score = run.scores[index];
    const why = index && run.is_vetoed ? "forbidden by a rule" : `${score > 0 ? "+" : ""}${decimals(score)}`;
    const said = [best, " ", make("span", { class: "score" }, `(${why})`)];
    return make("div", { class: kind }, dim(`${kind}: `), run.given[index] ? said : ["none", best ? dim("; its best was ", said) : []]);
  };
  return make("div", { class: `answers of-run-${number}` },
    make("div", {}, make("b", { class: `run-${number}` }, name), " ",
      make("span", { class: `verdict ${tone}` }, run.verdict)),
    run.verdict === "not run"
      ? make("div", {}, "Its evidence lacks this question.")
      : [cell("short", 1, run.short && shortAnswer(run.short, run.spans)), cell("long", 0, run.long && long(run.long))]);
}

function card(question, data, address) {
  const names = runNames(data);
  const shorts = question.shorts.map((text, number) => shortAnswer(text, question.spans[number]));
  const long = (words) => place(question.excerpts.find((excerpt) => excerpt.words === words) ?? { words });
  const noLong = { "not in page": "none; the answer is not in the page", "not retrieved": "not retrieved" }[question.kind] ?? "none";
  return make("article", { "data-id": question.id, tabindex: -1 },
    make("h3", {}, make("a", { href: address }, question.question || "(no text)")), " ", make("span", { class: "dim searched" }, question.id),
    make("div", { class: "answers of-gold" },
      make("div", {}, make("b", {}, "gold")),
      make("div", { class: "short" }, dim("short: "), shorts.length ? joined(shorts, " or ") : "none"),
      make("div", { class: "long" }, dim("long: "), question.long ? question.long.split(" ").map(long).join(" or ") : noLong)),
    question.runs.map((run, number) => runRow(run, names[number], number, data, long)),
    question.excerpts.map((excerpt) => passage(excerpt, names)));
}
