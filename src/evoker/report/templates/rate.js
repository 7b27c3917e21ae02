"use strict";
const byId = (id) => document.getElementById(id);
const items = [...document.querySelectorAll(".item")];
const key = `evoker-ratings-${byId("sheet").dataset.name}`;
let current;

const ratingOf = (item) => item.querySelector(":checked")?.value;
const blank = () => ({ rater: "", ratings: {} });

function stored() {
  try {
    return JSON.parse(localStorage.getItem(key)) ?? blank();
  } catch {
    return blank();
  }
}

function show({ rater, ratings }) {
  byId("rater").value = rater;
  for (const input of document.querySelectorAll(".item input")) input.checked = ratings[input.name] === input.value;
  count();
}

function count(warning = "") {
  byId("count").textContent = `${items.filter(ratingOf).length} of ${items.length} rated${warning}`;
}

function save() {
  const ratings = Object.fromEntries(items.map((item) => [item.id, ratingOf(item)]));
  try {
    localStorage.setItem(key, JSON.stringify({ rater: byId("rater").value, ratings }));
    count();
  } catch {
    count("; this browser cannot keep them, so export before closing");
  }
}

function mark(item) {
  current?.classList.remove("current");
  (current = item).classList.add("current");
}

function move(by) {
  const next = items[Math.max(0, Math.min(items.length - 1, items.indexOf(current) + by))];
  next.focus({ preventScroll: true });
  mark(next);
  next.parentElement.scrollIntoView({ block: "end" }); // with its latent's examples in view
}

function exportRatings() {
  // A spreadsheet would run a name that starts like a formula.
  const rater = byId("rater").value.trim().replace(/^[=+\-@]/, "'$&").replaceAll('"', '""');
  const lines = items.filter(ratingOf).map((item) => `"${rater}",${item.id},${ratingOf(item)}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeffrater,item,rating\r\n", ...lines], { type: "text/csv" }));
  link.download = `ratings-${rater.replace(/[^\p{L}\p{N}]+/gu, "-") || "unnamed"}.csv`;
  link.click();
}

document.addEventListener("keydown", (event) => {
  if (event.target === byId("rater")) return void (event.key === "Enter" && move(0));
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const moves = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 };
  if (/^[1-5]$/.test(event.key) && !event.repeat) {
    current.querySelector(`[value="${event.key}"]`).checked = true;
    save();
    move(1);
  } else if (event.key in moves) move(moves[event.key]);
  else return;
  event.preventDefault();
});

for (const item of items) item.addEventListener("focusin", () => mark(item));
document.addEventListener("input", save);
addEventListener("storage", () => show(stored())); // the same page in another tab
byId("export").addEventListener("click", exportRatings);
byId("clear").addEventListener("click", () => {
  if (!confirm("Clear the name and all ratings?")) return;
  show(blank());
  save();
  mark(items[0]);
});
show(stored());
mark(items.find((item) => !ratingOf(item)) ?? items[0]);
if (items.some(ratingOf)) move(0);
