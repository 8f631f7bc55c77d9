// Sorting, filtering and the exclude list. Cells reach the page only as text.
"use strict";

const FIRST_ROWS = 10;
const MORE_ROWS = 100;
const excluded = new Set();
const collator = new Intl.Collator("en", { numeric: true });

const format = (count) => count.toLocaleString("en");
const files = (count) => `${format(count)} file${count === 1 ? "" : "s"}`;
const toNumber = (text) => parseFloat(text.replaceAll(",", "")) || 0;

function make(name, properties, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

class Table {
  constructor(root) {
    this.headings = [...root.querySelectorAll("th")];
    this.body = root.querySelector("tbody");
    this.listsFiles = "files" in root.dataset;
    this.rows = [...this.body.rows]
      .map((row) => [...row.cells].map((cell) => cell.textContent))
      .concat(JSON.parse(root.querySelector("script").textContent));
    this.matching = this.rows;
    this.limit = FIRST_ROWS;

    this.filter = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
    this.filter.oninput = () => this.refilter();
    this.count = make("span", { className: "count" });
    this.excludeAll = make("button", { className: "exclude", hidden: !this.listsFiles });
    this.excludeAll.onclick = () => setExcluded(this.matchingFiles(), true);
    this.more = make("button", { className: "more" }, "Show more");
    this.more.onclick = () => {
      this.limit += MORE_ROWS;
      this.draw();
    };
    this.headings.forEach((heading, column) => {
      const button = make("button", { onclick: () => this.sort(column) }, heading.textContent);
      heading.replaceChildren(button);
    });
    if (this.rows.length > (this.listsFiles ? 1 : FIRST_ROWS)) {
      root.prepend(make("div", { className: "tools" }, this.filter, this.count, this.excludeAll));
    }
    root.append(this.more);
    this.draw();
  }

  matchingFiles() {
    return new Set(this.matching.map((row) => row[0]));
  }

  sort(column) {
    const heading = this.headings[column];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const compare =
      heading.className === "number" ? (a, b) => toNumber(a) - toNumber(b) : collator.compare;
    this.rows.sort((a, b) => sign * compare(a[column], b[column]));
    for (const other of this.headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    this.refilter();
  }

  refilter() {
    const words = this.filter.value.toLowerCase().split(/\s+/);
    this.matching = this.rows.filter((row) => {
      const text = row.join("\n").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    this.draw();
  }

  draw() {
    const shown = this.matching.slice(0, this.limit);
    this.body.replaceChildren(...shown.map((row) => this.drawRow(row)));
    this.count.textContent = `Showing ${format(shown.length)} of ${format(this.matching.length)}`;
    this.more.hidden = shown.length === this.matching.length;
    this.excludeAll.textContent = `Exclude ${files(this.matchingFiles().size)}`;
  }

  drawRow(row) {
    const cells = row.map((text, n) => make("td", { className: this.headings[n].className }, text));
    if (this.listsFiles) {
      const box = make("input", { type: "checkbox", value: row[0], checked: excluded.has(row[0]) });
      box.onchange = () => setExcluded([row[0]], box.checked);
      cells[0].replaceChildren(make("label", { title: "Exclude this file" }, box, row[0]));
    }
    return make("tr", {}, ...cells);
  }
}

function setExcluded(paths, wanted) {
  for (const path of paths) excluded[wanted ? "add" : "delete"](path);
  for (const box of document.querySelectorAll("td input")) box.checked = excluded.has(box.value);
  document.getElementById("basket").hidden = excluded.size === 0;
  document.getElementById("basket-count").textContent = files(excluded.size);
  // `--exclude` reads these three characters as a glob, unless they are in brackets.
  const lines = [...excluded].sort().map((path) => `${path.replace(/[*?[]/g, "[$&]")}\n`);
  const link = document.getElementById("basket-save");
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(new Blob([lines.join("")], { type: "text/plain" }));
}

for (const root of document.querySelectorAll(".table")) new Table(root);
document.getElementById("basket-clear").onclick = () => setExcluded([...excluded], false);
