// A question matches if each word of the search starts one of its words, in any order.

// Case, accents and punctuation do not count, and NQ's "earth 's" is "earths".
// Unicode's classes are slow, so they see only the few characters outside ASCII.
function plainWords(text) {
  const words = text.toLowerCase().replace(/[^\0-\x7f]+/g, plainCharacters)
    .replace(/ '(?=(?:s|re|ve|ll|d|m)\b)/g, "").replaceAll(" n't", "nt").replaceAll("'", "")
    .replace(/[$+<=>^`|~]/g, " $& ")
    .replace(/[\0-\x1f!-#%-*,-/:;?@[-\]_{}]/g, " ");
  return ` ${words} `.replace(/ {2,}/g, " ");
}

// A symbol is a word, and so is each character of a script that has no spaces.
function plainCharacters(text) {
  return text.replaceAll("\u2019", "'").normalize("NFKD").toLowerCase().replace(/\p{M}+/gu, "")
    .replace(/[\p{S}\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/gu, " $& ")
    .replace(/(?!')[\p{P}\s]/gu, " ");
}

function textOf(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  if (attributes.class === "gap") return " ";
  const text = children.map(textOf).join("");
  return tag === "mark" || tag === "span" ? text : ` ${text} `;
}

function searchable(question) {
  if (!question.searchable) {
    const all = [
      question.id, question.question, ...question.shorts,
      ...question.runs.flatMap((run) => (run.spans.length ? run.spans : [run.short])),
      ...question.excerpts.map(({ nodes }) => nodes.map(textOf).join("")),
    ].join("\n");
    question.searchable = { asked: plainWords(`${question.question} ${question.id}`), all: plainWords(all), raw: all };
  }
  return question.searchable;
}

// Gives those that match in three groups: by a phrase of the question, by its words, and by the rest.
function search(questions, sought) {
  const terms = [...sought.replace(/[\u201c\u201d]/g, '"').matchAll(/"([^"]+)"|\S+/g)]
    .map(([word, phrase]) => (phrase ? plainWords(phrase) : plainWords(word).trimEnd()))
    .filter((term) => term.trim());
  if (!terms.length) return [[], [], questions.filter((question) => searchable(question).raw.includes(sought))];
  const groups = [[], [], []];
  const phrase = plainWords(sought).trimEnd();
  for (const question of questions) {
    const { asked, all } = searchable(question);
    if (!terms.every((term) => all.includes(term))) continue;
    groups[asked.includes(phrase) ? 0 : terms.every((term) => asked.includes(term)) ? 1 : 2].push(question);
  }
  return groups;
}
