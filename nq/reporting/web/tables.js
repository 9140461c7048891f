// A table that is wider than the page scrolls in its box, says so, and starts with its marks in view.

function fitTable(box, mayFold = true) {
  const note = box.previousElementSibling;
  const isWide = () => box.scrollWidth > box.clientWidth + 1;
  box.classList.remove("folded");
  note.hidden = !isWide();
  if (note.hidden) {
    box.removeAttribute("tabindex");
    return;
  }
  box.tabIndex = 0;
  const isFolded = mayFold && spareWidth(box) < 0 && fold(box);
  const spare = spareWidth(box);
  note.replaceChildren(
    isWide() ? `This table is wider than the page: scroll it sideways${spare < 0 ? " for the rest of its marks" : ""}. ` : "",
    ...(isFolded ? ["Columns with no mark are folded. ", unfoldButton(box)] : []),
  );
  if (box.querySelector("mark")) box.scrollLeft += marksExtent(box).right + Math.min(spare, 24) - box.getBoundingClientRect().right;
}

function marksExtent(box) {
  const places = [...box.querySelectorAll("mark")].map((mark) => mark.getBoundingClientRect());
  return {
    left: places.reduce((least, place) => Math.min(least, place.left), Infinity),
    right: places.reduce((most, place) => Math.max(most, place.right), -Infinity),
  };
}

// Below 0 where the marks lie too far apart to be seen at once.
function spareWidth(box) {
  const { left, right } = marksExtent(box);
  return box.clientWidth - (right - left);
}

// Gives whether there was a column to fold.
function fold(box) {
  const columns = new Map();
  for (const row of box.firstElementChild.rows) {
    let column = 0;
    for (const cell of row.cells) columns.set(cell, [column, (column += cell.colSpan)]);
  }
  const marked = [...columns].filter(([cell]) => cell.querySelector("mark")).map(([, range]) => range);
  for (const [cell, [start, end]] of columns) {
    cell.classList.toggle("unmarked", !marked.some((range) => start < range[1] && range[0] < end));
  }
  box.classList.add("folded");
  return Boolean(box.querySelector(".unmarked"));
}

function unfoldButton(box) {
  const button = make("button", { type: "button" }, "Show all columns");
  button.addEventListener("click", () => {
    fitTable(box, false);
    box.focus({ preventScroll: true });
  });
  return button;
}
