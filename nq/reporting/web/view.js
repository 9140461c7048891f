// The list of questions. The address alone says what it shows, so reload, Back and a link agree.
// The history also keeps how much of it was open, and how far it was scrolled.
const AT_ONCE = 50;
const TYPING_PAUSE = 1000; // ms. Back undoes what was typed since the last such pause.

class View {
  constructor(data, filters) {
    Object.assign(this, { data, filters, typedAt: 0 });
    byId("menus").append(...[...filters].map(filterMenu));
    byId("legend").append(...marksLegend(runNames(data)));
    this.listen();
    this.restore();
  }

  listen() {
    byId("menus").addEventListener("change", ({ target }) => this.filter({ [target.id]: target.value }));
    byId("search").addEventListener("input", ({ target }) => {
      this.filter({ search: target.value }, Date.now() - this.typedAt < TYPING_PAUSE);
      this.typedAt = Date.now();
    });
    const toSearch = () => {
      if (byId("start").getBoundingClientRect().top > 0) byId("start").scrollIntoView();
      byId("search").focus({ preventScroll: true });
    };
    byId("to-search").addEventListener("click", toSearch);
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target === byId("search")) return;
      event.preventDefault();
      toSearch();
    });
    byId("clear").addEventListener("click", () => {
      this.filter(Object.fromEntries([...this.state.keys()].map((key) => [key, ""])));
      byId("count").focus({ preventScroll: true });
    });
    byId("breakdowns").addEventListener("click", ({ target }) => {
      const row = target.closest("tbody tr");
      if (!row) return;
      const button = target.closest("td")?.querySelector("button") ?? row.querySelector("button");
      // A count always lists what it counts, so only the name turns the row's filters off.
      const undone = button.matches(".count") ? [] : [...row.querySelectorAll("[aria-pressed=true]")].map(({ dataset }) => [dataset.filter, ""]);
      this.filter(Object.fromEntries(undone.length ? undone : [[button.dataset.filter, button.dataset.option]]));
      byId("count").focus({ preventScroll: true });
    });
    byId("questions").addEventListener("click", (event) => {
      if (!event.target.closest("h3 a") || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.go({ question: event.target.closest("article").dataset.id });
      this.showChosen();
      this.remember();
    });
    byId("more").addEventListener("click", () => this.showMore());
    byId("earlier").addEventListener("click", () => this.showEarlier());

    history.scrollRestoration = "manual"; // The browser would restore it before there is a list.
    addEventListener("popstate", () => this.restore());
    addEventListener("beforeunload", () => this.remember());
    addEventListener("scroll", () => {
      clearTimeout(this.timer); // Browsers limit how often the history may change.
      this.timer = setTimeout(() => this.remember(), 200);
    });
    let width = innerWidth;
    addEventListener("resize", () => {
      if (width !== innerWidth) for (const box of document.querySelectorAll(".scroll")) fitTable(box);
      width = innerWidth;
    });
  }

  address(changes) {
    const state = new URLSearchParams(this.state);
    for (const [key, value] of Object.entries(changes)) state.set(key, value);
    const address = new URL(location.href);
    address.hash = new URLSearchParams([...state].filter(([, value]) => value));
    return address.href;
  }

  go(changes, replaces = false) {
    const address = this.address(changes);
    if (!replaces) this.remember();
    history[replaces || address === location.href ? "replaceState" : "pushState"](null, "", address);
    this.read();
  }

  remember() {
    history.replaceState({ first: this.first, last: this.last, top: scrollY }, "");
  }

  // What this report does not have, such as another report's filter, is left out and named.
  read() {
    const isKnown = ([key, value]) => key === "search" || key === "question" || this.filters.get(key)?.options.has(value);
    const given = [...new Map(new URLSearchParams(location.hash.slice(1)))].filter(([, value]) => value);
    this.state = new URLSearchParams(given.filter(isKnown));
    this.unknown = given.filter((pair) => !isKnown(pair));
    this.typedAt = 0;
  }

  filter(changes, replaces = false) {
    this.go({ ...changes, question: "" }, replaces);
    this.select();
    this.showList(0, AT_ONCE);
    const start = byId("start").getBoundingClientRect().top;
    const end = (byId("questions").querySelector(".answers") ?? byId("count")).getBoundingClientRect().bottom;
    if (start < 0 || end > innerHeight) scrollBy(0, start);
  }

  restore() {
    clearTimeout(this.timer);
    this.read();
    this.select();
    const place = Math.max(0, this.matching.findIndex(({ id }) => id === this.state.get("question")));
    const start = place - (place % AT_ONCE);
    const { first = start, last = start + AT_ONCE, top } = history.state ?? {};
    this.showList(...(first < this.matching.length ? [first, last] : [0, AT_ONCE]));
    const chosen = document.querySelector("article[aria-current]");
    if (top !== undefined) scrollTo(0, top);
    else if (chosen) this.reveal(chosen);
    else scrollBy(0, (location.hash ? byId("start") : document.documentElement).getBoundingClientRect().top);
  }

  // Finds the questions that match, and sets the controls and the counts to agree.
  select() {
    const { data, filters, state } = this;
    const active = [...filters].filter(([key]) => state.has(key));
    const sought = (state.get("search") ?? "").trim();
    const found = sought ? search(data.questions, sought) : [[], [], data.questions];
    const passing = (questions, leftOut) => active.reduce(
      (kept, [key, { options }]) => (key === leftOut ? kept : kept.filter(options.get(state.get(key)))), questions);
    const groups = found.map((group) => passing(group));
    this.matching = groups.flat();
    const allFound = found.flat();
    showCounts(filters, (key) => passing(allFound, key));

    for (const key of filters.keys()) {
      byId(key).value = state.get(key) ?? "";
      byId(key).classList.toggle("is-set", state.has(key));
    }
    if (byId("search").value !== (state.get("search") ?? "")) byId("search").value = state.get("search") ?? "";
    for (const button of document.querySelectorAll("[data-filter]")) {
      button.setAttribute("aria-pressed", state.get(button.dataset.filter) === button.dataset.option);
    }
    const asked = this.matching.length - groups[2].length;
    byId("count").replaceChildren(
      make("b", {}, `${counted(this.matching.length)} of ${counted(data.questions.length)} questions.`),
      dim(active.map(([key, { title }]) => ` ${title}: ${state.get(key)}.`),
        asked && groups[2].length ? ` First the ${asked > 1 ? `${counted(asked)} whose questions match` : "one whose question matches"}.` : ""),
    );
  }

  showList(first, last) {
    Object.assign(this, { first, last });
    byId("questions").replaceChildren();
    this.addCards("append", first, last);
  }

  addCards(side, start, end) {
    const cards = this.matching.slice(start, end).map((question) => card(question, this.data, this.address({ question: question.id })));
    const sought = (this.state.get("search") ?? "").trim();
    if (sought) for (const card of cards) for (const part of card.querySelectorAll("h3, q, .text, .searched")) markHits(part, sought);
    byId("questions")[side](...cards);
    byId("earlier").hidden = this.first === 0;
    byId("more").hidden = this.last >= this.matching.length;
    for (const card of cards) for (const box of card.querySelectorAll(".scroll")) fitTable(box);
    this.showChosen();
    return cards;
  }

  showMore() {
    this.last += AT_ONCE;
    this.reveal(this.addCards("append", this.last - AT_ONCE, this.last).at(0));
    this.remember();
  }

  showEarlier() {
    this.first -= AT_ONCE;
    this.reveal(this.addCards("prepend", this.first, this.first + AT_ONCE).at(-1));
    this.remember();
  }

  showChosen() {
    const id = this.state.get("question");
    for (const card of byId("questions").children) {
      if (card.dataset.id === id) card.setAttribute("aria-current", "true");
      else card.removeAttribute("aria-current");
    }
    const notices = this.unknown.map(([key, value]) => `This report has no filter \u201c${key}: ${value}\u201d, so it is not applied.`);
    if (id && !this.matching.some((question) => question.id === id)) notices.push(`The question \u201c${id}\u201d is not in this list.`);
    byId("notice").textContent = notices.join(" ");
    byId("notice").hidden = !notices.length;
    byId("clear").disabled = !location.hash;
  }

  reveal(article) {
    article.focus({ preventScroll: true });
    const pinned = [byId("bar"), byId("searching")].find((bar) => getComputedStyle(bar).position === "sticky");
    scrollBy(0, article.getBoundingClientRect().top - pinned.offsetHeight);
  }
}

async function openReport() {
  const packed = atob(byId("data").textContent);
  const bytes = new Uint8Array(packed.length);
  for (let index = 0; index < packed.length; index++) bytes[index] = packed.charCodeAt(index);
  const data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const filters = makeFilters(data);
  showOverview(data);
  showBreakdowns(data, filters);
  byId("opening").hidden = true;
  document.querySelector("main").hidden = false;
  return new View(data, filters);
}

openReport().catch((error) => {
  byId("opening").hidden = false;
  byId("opening").textContent = `This report cannot be opened: the file is damaged, or the browser is from before 2023. (${error.message})`;
});
