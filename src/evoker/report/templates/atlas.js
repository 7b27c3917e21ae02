const byId = (id) => document.getElementById(id);
const atlas = document.querySelector(".atlas");
const index = JSON.parse(byId("index").textContent);
const columns = [["latent", 0], ...index.columns];
const all = index.rows.map(([anchor, latent, words, ...cells], place) => {
  return { anchor, place, words, cells: [latent, ...cells] };
});
const PAGE = 100; // rows drawn at a time, which keeps typing quick however many there are
let sorted = all, found = all, current = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function drawRow(row) {
  const cells = row.cells.map((value, column) => {
    const decimals = columns[column][1];
    if (!column) return element("td", {}, element("a", { href: `#${row.anchor}` }, String(value)));
    const text = value === null ? "" : decimals ? value.toFixed(decimals) : value;
    return element("td", { className: decimals ? "number" : "text" }, text);
  });
  const drawn = element("tr", { className: row === current ? "current" : "" }, ...cells);
  drawn.addEventListener("click", () => (location.hash = row.anchor));
  return drawn;
}

function drawMore() {
  const shown = byId("rows").children.length;
  byId("rows").append(...found.slice(shown, shown + PAGE).map(drawRow));
  byId("more").hidden = shown + PAGE >= found.length;
}

function filter() {
  const query = byId("search").value.toLowerCase().replaceAll("␣", " ");
  const terms = query.split(" ").filter(Boolean);
  const isNamed = (row) => String(row.cells[0]) === query.trim();
  const hasTerms = (row) => terms.every((term) => row.words.includes(term));
  found = [...sorted.filter(isNamed), ...sorted.filter((row) => hasTerms(row) && !isNamed(row))];
  byId("count").textContent = terms.length ? `${found.length.toLocaleString("en")} found` : "";
  byId("rows").replaceChildren();
  drawMore();
}

function sortBy(column) {
  const heading = byId("headings").children[column];
  const first = columns[column][1] ? "descending" : "ascending";
  const order = heading.ariaSort === first ? (first === "ascending" ? "descending" : "ascending") : first;
  for (const other of byId("headings").children) other.ariaSort = other === heading ? order : null;
  const sign = order === "ascending" ? 1 : -1;
  sorted = [...all].sort(({ cells: { [column]: a } }, { cells: { [column]: b } }) => {
    return (a === null) - (b === null) || sign * ((a > b) - (a < b)); // blanks go last either way
  });
  filter();
}

async function unpack(row) {
  if (document.readyState === "loading") await new Promise((done) => addEventListener("DOMContentLoaded", done));
  const pack = document.querySelectorAll(".pack")[Math.floor(row.place / index.pack) - 1];
  const bytes = Uint8Array.from(atob(pack.textContent), (letter) => letter.charCodeAt(0));
  const cards = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  if (!byId(row.anchor)) byId("cards").insertAdjacentHTML("beforeend", cards[row.place % index.pack]);
}

async function open() {
  const linked = all.find((row) => `#${row.anchor}` === location.hash);
  const row = (current = linked ?? current ?? all[0]);
  if (!byId(row.anchor)) await unpack(row);
  if (row !== current) return; // another was asked for meanwhile
  for (const marked of document.querySelectorAll(".current")) marked.classList.remove("current");
  const drawn = byId("rows").children[found.indexOf(row)];
  for (const mark of [byId(row.anchor), drawn]) mark?.classList.add("current");
  atlas.classList.toggle("open", Boolean(linked));
  byId("cards").scrollTop = 0;
  if (!byId("search").checkVisibility()) {
    byId("cards").focus();
    scrollTo(0, 0);
  } else if (document.activeElement !== byId("search") && location.href.includes("#")) {
    drawn?.querySelector("a").focus();
  }
}

function step(by) {
  const place = Math.max(0, Math.min(found.length - 1, found.indexOf(current) + by));
  while (place >= byId("rows").children.length && found.length) drawMore();
  if (found.length) location.hash = found[place].anchor;
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isTyping = event.target === byId("search");
  const inTable = Boolean(event.target.closest("nav"));
  const moves = { ...(inTable && { ArrowDown: 1, ArrowUp: -1 }), ...(!isTyping && { j: 1, k: -1 }) };
  if (event.key in moves) step(moves[event.key]);
  else if (event.key === "Enter" && isTyping && found.length) location.hash = found[0].anchor;
  else if (event.key === "Escape" && !isTyping) location.hash = "";
  else if (event.key === "/" && !isTyping) byId("search").focus();
  else return;
  event.preventDefault();
});

columns.forEach(([name, decimals], column) => {
  const button = element("button", {}, name);
  button.addEventListener("click", () => sortBy(column));
  byId("headings").append(element("th", { className: decimals ? "number" : "", scope: "col" }, button));
});
byId("search").addEventListener("input", filter);
byId("more").addEventListener("click", drawMore);
addEventListener("hashchange", open);
atlas.classList.add("live");
filter();
open();
