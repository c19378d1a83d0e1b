// The memory plan: each buffer is a rectangle, with its steps across and its bytes of the arena upwards.

const MARGIN = { left: 62, right: 24, top: 8, bottom: 20 };

class MemoryChart {
  draw(panel) {
    if (!buffers.length) {
      const known = run?.arena_bytes ? "The target does not list its buffers." : "No buffer lies in an arena.";
      return panel.replaceChildren(html("p", {}, run ? known : "There is no memory plan."));
    }
    const label = "Memory plan. The arrow keys move from buffer to buffer.";
    const events = { click: (event) => this.click(event), keydown: (event) => this.walk(event) };
    this.chart = svg("svg", { tabindex: 0, role: "application", "aria-label": label, ...events });
    const apart = quantity(sum(buffers.map((buffer) => buffer.size)), "B");
    const caption =
      `${counted(buffers.length, "buffer")}, ${apart} in all, in an arena of ${quantity(run.arena_bytes, "B")}. ` +
      "Steps run across and offsets up. The colour is that of the node that writes the buffer.";
    panel.replaceChildren(html("div", { class: "memory" }, html("p", { class: "faint" }, caption), this.chart));

    const [width, height] = [this.chart.clientWidth, this.chart.clientHeight];
    this.x = (step) => MARGIN.left + (step / run.steps.length) * (width - MARGIN.left - MARGIN.right);
    this.y = (bytes) => MARGIN.top + (1 - bytes / run.arena_bytes) * (height - MARGIN.top - MARGIN.bottom);
    const byKind = KINDS.map((kind) => {
      const written = buffers.filter((buffer) => (buffer.writer.boxes[0]?.kind ?? "move") === kind);
      return svg("path", { class: `buffers ${kind}`, d: this.path(written) });
    });
    this.lit = svg("path", { class: "lit" });
    this.chart.append(...this.axes(), ...byKind, this.lit);
    this.showSelection();
  }

  axes() {
    const quarters = [0, 0.25, 0.5, 0.75, 1];
    const offsets = quarters.flatMap((part) => {
      const y = this.y(part * run.arena_bytes);
      const text = quantity(part * run.arena_bytes, "B");
      return [
        svg("path", { class: "grid", d: `M${this.x(0)} ${y}H${this.x(run.steps.length)}` }),
        svg("text", { x: MARGIN.left - 6, y: y + 4, "text-anchor": "end" }, text),
      ];
    });
    const below = { y: this.y(0) + 15, "text-anchor": "middle" };
    const steps = unique(quarters.map((part) => Math.round(part * (run.steps.length - 1)))).map((step) =>
      svg("text", { x: this.x(step + 0.5), ...below }, step ? count(step + 1) : "step 1"),
    );
    return [...offsets, ...steps];
  }

  frame({ offset, size, first, last }) {
    const top = this.y(offset + size);
    return [this.x(first), top, this.x(last + 1) - this.x(first), this.y(offset) - top];
  }

  path(chosen) {
    return chosen.map((buffer) => rectangle(...this.frame(buffer))).join("");
  }

  written() {
    if (state.selected?.sort === "buffer") return [state.selected];
    return buffers.filter((buffer) => state.related.has(buffer.writer));
  }

  showSelection() {
    this.lit?.setAttribute("d", this.path(this.written()));
  }

  // A buffer may be thinner than a pixel, so the nearest within a few is taken.
  click(event) {
    const corner = this.chart.getBoundingClientRect();
    const [x, y] = [event.clientX - corner.left, event.clientY - corner.top];
    const distance = (buffer) => {
      const [left, top, width, height] = this.frame(buffer);
      return Math.hypot(x - clamp(x, left, left + width), y - clamp(y, top, top + height));
    };
    const nearest = buffers.reduce((best, buffer) => (distance(buffer) < distance(best) ? buffer : best));
    select(distance(nearest) < 6 ? nearest : null);
  }

  walk(event) {
    const step = KEY_DIRECTIONS[event.key]?.[0];
    if (!step) return;
    event.preventDefault();
    const place = buffers.indexOf(this.written()[0]);
    select(buffers[clamp(state.selected?.sort === "buffer" ? place + step : place, 0, buffers.length - 1)]);
  }
}
