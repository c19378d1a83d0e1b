// The tables of kernels, layers and rules. Each can be sorted, follows the search, and shows a page of rows at a time.

const ROWS_IN_A_PAGE = 100;

function meter(share, kind) {
  const bar = html("i");
  bar.style.setProperty("--part", percent(share));
  return html("div", { class: `meter ${kind}` }, html("span", {}, percent(share)), bar);
}

// A column sorts by its `value`, and shows that unless it has a `cell`. Those with a `style` hold numbers.
class Table {
  constructor(items, columns, empty, order = null) {
    Object.assign(this, { items, columns, empty, order: columns[order], page: 0, query: "" });
  }

  rows() {
    const found = this.items.filter(isFound);
    if (!this.order) return found;
    const { value, style } = this.order;
    return found.sort((one, other) => (style ? value(other) - value(one) : value(one).localeCompare(value(other))));
  }

  draw(panel) {
    const rows = this.rows();
    if (!rows.length) return panel.replaceChildren(html("p", {}, this.items.length ? "Nothing matches." : this.empty));
    if (this.query !== state.query) [this.query, this.page] = [state.query, 0];
    this.shown = rows.slice(this.page * ROWS_IN_A_PAGE, (this.page + 1) * ROWS_IN_A_PAGE);
    this.body = html("tbody", { keydown: (event) => this.walk(event) }, this.shown.map((item) => this.row(item)));
    const headings = html("tr", {}, this.columns.map((column) => this.heading(column, panel)));
    panel.replaceChildren(html("table", {}, html("thead", {}, headings), this.body), ...this.pager(rows, panel));
    this.mark();
  }

  heading(column, panel) {
    const click = () => {
      [this.order, this.page] = [this.order === column ? null : column, 0];
      this.draw(panel);
      panel.querySelectorAll("th button")[this.columns.indexOf(column)].focus();
    };
    const sorted = column.style ? ["descending", " ↓"] : ["ascending", " ↑"];
    const [direction, arrow] = this.order === column ? sorted : [null, ""];
    const button = html("button", { click }, column.title + arrow);
    return html("th", { class: column.style ?? null, "aria-sort": direction }, button);
  }

  row(item) {
    const cells = this.columns.map(({ value, cell, style }) =>
      html("td", { class: style ?? null, title: style ? null : head(value(item), 300) }, (cell ?? value)(item)),
    );
    return html("tr", { click: () => select(item) }, cells);
  }

  pager(rows, panel) {
    if (rows.length <= ROWS_IN_A_PAGE) return [];
    const first = this.page * ROWS_IN_A_PAGE;
    const turn = (text, step, possible) => {
      const click = () => {
        this.page += step;
        this.draw(panel);
        this.body.firstChild.focus();
      };
      return html("button", { class: "link", disabled: possible ? null : "", click }, text);
    };
    const range = `${count(first + 1)} to ${count(first + this.shown.length)} of ${count(rows.length)}`;
    const isLast = first + ROWS_IN_A_PAGE >= rows.length;
    return [html("div", { class: "pager" }, turn("Previous", -1, first > 0), range, turn("Next", 1, !isLast))];
  }

  // One row is a tab stop, and the arrows reach the others.
  mark() {
    const stop = Math.max(this.shown.indexOf(state.selected), 0);
    this.shown.forEach((item, index) => {
      this.body.children[index].classList.toggle("related", state.related.has(item));
      this.body.children[index].tabIndex = index === stop ? 0 : -1;
    });
  }

  showSelection(panel) {
    const rows = this.rows();
    if (!rows.length) return;
    const item = rows.includes(state.selected) ? state.selected : rows.find((row) => state.related.has(row));
    if (item && !this.shown.includes(item)) {
      this.page = Math.floor(rows.indexOf(item) / ROWS_IN_A_PAGE);
      this.draw(panel);
    }
    this.mark();
    const row = this.body.children[this.shown.indexOf(item)];
    if (!row) return;
    const top = row.offsetTop - panel.scrollTop;
    const isHidden = top < row.offsetHeight || top + row.offsetHeight > panel.clientHeight;
    if (isHidden) panel.scrollTop = row.offsetTop - panel.clientHeight / 2;
  }

  walk(event) {
    const { target, key } = event;
    const row = { ArrowUp: target.previousSibling, ArrowDown: target.nextSibling, Enter: target }[key];
    if (!row) return;
    event.preventDefault();
    row.focus();
    row.click();
  }
}

const rateOf = (kernel) => (kernel.seconds ? kernel.flops / kernel.seconds / 1e9 : 0);
const rateCell = (kernel) => (kernel.flops ? rateOf(kernel).toFixed(1) : "");
const labelsOf = (boxes) => head(unique(boxes.map((box) => box.label)).join(", "), 200);
const nameColumn = (title) => ({ title, value: (item) => item.name, cell: (item) => tail(item.name, 34) });

const kernelTable = new Table(
  kernels,
  [
    { title: "Kernel", value: (kernel) => kernel.label + (kernel.runs_as === "NumPy" ? " (NumPy)" : "") },
    nameColumn("Source layer"),
    { title: "Time", style: "number", value: (kernel) => kernel.seconds, cell: (kernel) => duration(kernel.seconds) },
    {
      title: "Share of time",
      style: "bar",
      value: (kernel) => kernel.seconds,
      cell: (kernel) => meter(kernel.seconds / (totalSeconds || 1), "time"),
    },
    { title: "GFLOP/s", style: "number", value: rateOf, cell: rateCell },
    {
      title: "Share of peak",
      style: "bar",
      value: (kernel) => kernel.share ?? -1,
      cell: (kernel) => (kernel.share === null ? "" : meter(kernel.share, "product")),
    },
  ],
  "No kernel has run.",
  2,
);

const layerTable = new Table(
  layers.filter((layer) => layer.before.length),
  [
    nameColumn("Source layer"),
    { title: "Imported as", value: (layer) => labelsOf(layer.before) },
    { title: "Fate", value: fateOf },
    { title: "Compiled into", value: (layer) => labelsOf(layer.after) },
  ],
  "The model has no layers.",
);

const ruleTable = new Table(
  rules,
  [
    { title: "Rule", value: (rule) => rule.name },
    { title: "Times", style: "number", value: (rule) => rule.times, cell: (rule) => count(rule.times) },
    { title: "Layers", style: "number", value: (rule) => rule.sites.length, cell: (rule) => count(rule.sites.length) },
    { title: "First at", value: (rule) => tail(rule.sites[0].layer.name, 56) },
  ],
  "No rule fired.",
  1,
);
