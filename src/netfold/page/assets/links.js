// The contents, linked both ways, and what is selected among them.

const contents = JSON.parse(byId("contents").textContent);
const { layers, rules, run } = contents;
const kernels = run?.kernels ?? [];
const buffers = (run?.buffers ?? []).filter((buffer) => buffer.size);
const before = contents.before.boxes;
const after = contents.after.boxes;
const totalSeconds = sum(kernels.map((kernel) => kernel.seconds));

// Numbers become the records that they stand for, and each record learns its sort.
for (const side of ["before", "after"]) {
  const { boxes, places } = contents[side];
  boxes.forEach((box, index) => {
    Object.assign(box, places[index], { sort: side, readers: [], layers: [], kernels: [], seconds: 0 });
    box.reads = box.reads.map((source) => boxes[source]);
    for (const source of box.reads) source.readers.push(box);
  });
}
for (const layer of layers) {
  Object.assign(layer, { sort: "layer", name: layer.name || "(no name)", heir: layers[layer.heir], fired: [] });
  layer.before = layer.before.map((index) => before[index]);
  layer.after = layer.after.map((index) => after[index]);
  for (const box of [...layer.before, ...layer.after]) box.layers.push(layer);
}
for (const rule of rules) {
  rule.sort = "rule";
  rule.sites = rule.sites.map(([index, times]) => ({ rule, layer: layers[index], times }));
  rule.times = sum(rule.sites.map((site) => site.times));
  for (const site of rule.sites) site.layer.fired.push(site);
}
for (const kernel of kernels) {
  Object.assign(kernel, { sort: "kernel", boxes: kernel.boxes.map((index) => after[index]) });
  for (const box of kernel.boxes) {
    box.kernels.push(kernel);
    box.seconds += kernel.seconds / kernel.boxes.length;
  }
}
for (const buffer of buffers) {
  Object.assign(buffer, { sort: "buffer", writer: kernels[run.steps[buffer.first]] });
  buffer.lastUser = kernels[run.steps[buffer.last]];
}

function compiledBoxes(item) {
  if (item.sort === "after") return [item];
  if (item.sort === "kernel") return item.boxes;
  if (item.sort === "buffer") return item.writer.boxes;
  if (item.sort === "before" && item.kind === "end") return after.filter((box) => isSameEnd(box, item));
  return unique(ownLayers(item).flatMap((layer) => layer.after));
}

function ownLayers(item) {
  if (item.sort === "rule") return item.sites.map((site) => site.layer);
  return item.sort === "layer" ? [item] : (item.layers ?? []);
}

const isSameEnd = (box, end) => box.kind === "end" && box.label === end.label && box.name === end.name;

// All that shares a compiled node with the item, by sort.
function lineageOf(item) {
  const boxes = compiledBoxes(item);
  const fused = item.sort === "rule" ? [] : boxes.flatMap((box) => box.layers);
  const sources = unique([...ownLayers(item), ...fused]);
  const served = item.sort === "kernel" ? [item] : unique(boxes.flatMap((box) => box.kernels));
  const ends = item.kind === "end" ? before.filter((box) => isSameEnd(box, item)) : [];
  const imported = [...ends, ...sources.flatMap((layer) => layer.before)];
  return { layers: sources, before: imported, after: boxes, kernels: served };
}

function fateOf(layer) {
  if (layer.heir) return `folded by ${layer.rule}`;
  if (layer.after.length) return layer.after.some((box) => box.layers.length > 1) ? "fused" : "kept";
  if (layer.rule) return `removed by ${layer.rule}`;
  return layer.before.length ? "removed" : "a constant";
}

const state = { selected: null, lineage: null, related: new Set(), query: "", listeners: [] };

function select(item) {
  state.selected = item;
  state.lineage = item && lineageOf(item);
  state.related = new Set(item ? [item, ...Object.values(state.lineage).flat()] : []);
  for (const listener of state.listeners) listener();
}

const isFound = (item) => (item.words ??= wordsOf(item)).includes(state.query);

// A node or a kernel is also found by the name of any layer that went into it.
function wordsOf(item) {
  const labels = item.sort === "layer" ? item.before.map((box) => box.label) : [item.label ?? ""];
  const sources = (item.boxes ?? [item]).flatMap((box) => box.layers ?? []).map((layer) => layer.name);
  return [item.name, ...labels, ...sources].join("\n").toLowerCase();
}
