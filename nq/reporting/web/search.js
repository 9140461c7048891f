// A question matches if each word of the search starts one of its words, in any order.
const SPACE_BEFORE_AN_ENDING = / (?=['\u2019](?:s|re|ve|ll|d|m)\b|n['\u2019]t)/gi;

// Case, accents and punctuation do not count, and NQ's "earth 's" is "earths".
// Unicode's classes are slow, so they see only the few characters outside ASCII.
function plainWords(text) {
  const words = text.toLowerCase().replace(/[^\0-\x7f]+/g, plainCharacters)
    .replace(SPACE_BEFORE_AN_ENDING, "").replaceAll("'", "")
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

function searchTerms(sought) {
  return [...sought.replace(/[\u201c\u201d]/g, '"').matchAll(/"([^"]+)"|\S+/g)]
    .map(([word, phrase]) => (phrase ? plainWords(phrase) : plainWords(word).trimEnd()))
    .filter((term) => term.trim());
}

// Gives those that match in three groups: by a phrase of the question, by its words, and by the rest.
function search(questions, sought) {
  const terms = searchTerms(sought);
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

const plainForms = new Map(); // of single characters

// Whether each character of a text is part of a match.
function hitsIn(text, sought) {
  const terms = searchTerms(sought);
  const spans = []; // for each character of `plain`, its start and end in the text
  let plain = "";
  let last = "";
  for (const { 0: character, index } of ` ${text} `.replace(SPACE_BEFORE_AN_ENDING, "'").matchAll(/.\p{M}*/gsu)) {
    // Only between letters does a character show whether it parts words.
    if (!plainForms.has(character)) plainForms.set(character, plainWords(`a${character}a`).slice(2, -2));
    for (const part of (terms.length ? plainForms.get(character) : character).split("")) {
      if (part === " " && last === " ") continue;
      plain += last = part;
      spans.push([index - 1, index - 1 + character.length]);
    }
  }
  const hits = new Uint8Array(text.length);
  for (const term of terms.length ? terms : [sought]) {
    for (let at = plain.indexOf(term); at >= 0; at = plain.indexOf(term, at + 1)) {
      hits.fill(1, spans[at + term.search(/\S/)][0], spans[at + term.trimEnd().length - 1][1]);
    }
  }
  return hits;
}

// A match may run through several text nodes, as where it crosses an answer's mark.
function markHits(element, sought) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const starts = new Map();
  let text = "";
  let lastBlock;
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const block = node.parentElement.closest(":not(mark, span)");
    if (block !== lastBlock) text += " ";
    lastBlock = block;
    const isGap = node.parentElement.closest(".gap");
    if (!isGap) starts.set(node, text.length);
    text += isGap ? " " : node.data;
  }
  const hits = hitsIn(text, sought);
  for (const [node, start] of starts) {
    const own = hits.subarray(start, start + node.length);
    if (!own.includes(1)) continue;
    node.replaceWith(...[...own.join("").matchAll(/0+|1+/g)].map(({ 0: flags, index }) => {
      const piece = node.data.slice(index, index + flags.length);
      return flags[0] === "1" ? make("mark", { class: "hit" }, piece) : piece;
    }));
  }
}
