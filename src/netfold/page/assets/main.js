// Fills the header, and connects the tabs, the search and the keys.

function showHeader() {
  document.title = `${contents.title} · netfold`;
  byId("title").textContent = contents.title;
  const subtitle = head([contents.target, ...(run?.inputs ?? [])].join(" · "), 500);
  filled(byId("subtitle"), { title: subtitle }, [subtitle]);
  byId("notes").append(...contents.notes.map((note) => html("li", {}, head(note, 2000))));
  const nodes = (boxes) => count(boxes.filter((box) => box.kind !== "end").length);
  const flops = sum(kernels.map((kernel) => kernel.flops));
  const figures = [
    ["Nodes", `${nodes(before)} → ${nodes(after)}`],
    ["Steps", run && count(run.steps.length)],
    ["Time in kernels", run && duration(totalSeconds)],
    ["Work", flops && quantity(flops, "FLOP")],
    ["float32 peak", run?.peak && quantity(run.peak, "FLOP/s")],
    ["Arena", run?.arena_bytes && quantity(run.arena_bytes, "B")],
  ].filter(([, value]) => value);
  const figure = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  byId("figures").append(...figures.map(figure));
}

showHeader();
const panel = byId("panel");
const panes = [new GraphPane("before", before), new GraphPane("after", after)];
const tabs = { Kernels: kernelTable, Layers: layerTable, Rules: ruleTable, Memory: new MemoryChart() };
let openView = null;

function openTab(name) {
  for (const tab of byId("tabs").children) {
    filled(tab, { "aria-selected": tab.id === name, tabindex: tab.id === name ? 0 : -1 }, []);
  }
  panel.setAttribute("aria-labelledby", name);
  openView = tabs[name];
  openView.draw(panel);
  panel.scrollTop = 0;
  openView.showSelection(panel);
}

Object.keys(tabs).forEach((name, index, names) => {
  const keydown = (event) => {
    const next = names.at((index + (KEY_DIRECTIONS[event.key]?.[0] ?? 0)) % names.length);
    if (next === name) return;
    openTab(next);
    byId(next).focus();
  };
  byId("tabs").append(html("button", { id: name, role: "tab", click: () => openTab(name), keydown }, name));
});

// Enter steps through the imported nodes that match, and then the compiled ones.
const searchBox = byId("search");
let matches = [];

function search() {
  state.query = searchBox.value.trim().toLowerCase();
  matches = state.query ? [...before, ...after].filter(isFound) : [];
  byId("matches").value = state.query ? counted(matches.length, "node") : "";
  openView.draw(panel);
  for (const pane of panes) pane.refresh();
}

searchBox.addEventListener("input", search);
searchBox.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !matches.length) return;
  const place = matches.indexOf(state.selected);
  const next = event.shiftKey ? Math.max(place, 0) - 1 : (place + 1) % matches.length;
  select(matches.at(next));
  byId("matches").value = `${count(matches.indexOf(state.selected) + 1)} of ${count(matches.length)}`;
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== searchBox) {
    event.preventDefault();
    searchBox.select();
    searchBox.focus();
  } else if (event.key === "Escape") {
    searchBox.value = "";
    if (state.query) search();
    select(null);
  }
});

byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = root.className ? root.className === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.className = isDark ? "light" : "dark";
});

addEventListener("resize", () => openView.draw(panel));
state.listeners.push(showDetails, () => openView.showSelection(panel));
for (const pane of panes) state.listeners.push(() => pane.showSelection());
openTab(run ? "Kernels" : "Layers");
showDetails();
