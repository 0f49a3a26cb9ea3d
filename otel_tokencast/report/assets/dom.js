// The scripts in this folder are joined into one module. All text reaches the page as text nodes, through el().

/** An element from "tag.class.class", its properties, and children. Null and false children are left out. */
function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = fill(document.createElement(tag), children);
  element.classList.add(...classes);
  return Object.assign(element, properties);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

/** Spells out the characters that would hide or reorder the text around them. */
function visible(text) {
  return text.replace(
    /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** A table that shows `first` rows, and more on request. `columns` have a heading, a cell(item) and maybe a class. */
function pagedTable(columns, items, { first, row = () => el("tr"), below = () => null }) {
  const cell = (tag, column, content) => el(column.class ? `${tag}.${column.class}` : tag, {}, content);
  const body = el("tbody");
  const pager = el("div.pager");
  let shown = 0;

  function show(count) {
    for (const item of items.slice(shown, count)) {
      body.append(fill(row(item), columns.map((column) => cell("td", column, column.cell(item)))));
      const more = below(item);
      if (more) body.append(el("tr.below", {}, el("td"), el("td", { colSpan: columns.length - 1 }, more)));
    }
    shown = Math.min(count, items.length);
    pager.hidden = shown === items.length;
    const next = Math.min(Math.max(shown * 2, 100), shown + 2000);
    fill(pager, `${whole(shown)} of ${whole(items.length)}`, el("button", { onclick: () => show(next) }, "Show more"));
  }

  show(first);
  const headings = columns.map((column) =>
    Object.assign(cell("th", column, column.heading), { scope: "col", ariaSort: column.sorted ?? null }),
  );
  return [el("div.scroller", {}, el("table", {}, el("thead", {}, el("tr", {}, headings)), body)), pager];
}
