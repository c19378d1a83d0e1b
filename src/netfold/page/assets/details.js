// All that is known of the selection, with links to what it came from and what it became.

const LINKS_AT_A_TIME = 30;

function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  const entry = ([name, value]) => [html("dt", {}, name), html("dd", {}, breakable(head(value, 1000)))];
  return html("dl", {}, known.map(entry));
}

// A path may break after each slash.
const breakable = (name) => name.split(/(?<=\/)/).flatMap((part) => [part, html("wbr")]);

function link(item, text, remark) {
  const click = () => {
    select(item);
    byId("details").querySelector("h2").focus();
  };
  const button = html("button", { class: "link", click }, breakable(head(text, 200)));
  return html("li", {}, button, remark ? html("span", { class: "faint" }, tail(remark, 200)) : null);
}

function linkList(title, items, toLink) {
  if (!items.length) return [];
  const list = html("ul");
  const extend = () => {
    const start = list.children.length;
    list.append(...items.slice(start, start + LINKS_AT_A_TIME).map(toLink));
    more.textContent = `${count(items.length - list.children.length)} more…`;
    more.hidden = list.children.length === items.length;
    return list.children[start].firstChild;
  };
  const more = html("button", { class: "link", click: () => extend().focus() });
  extend();
  return [html("h3", {}, title), list, more];
}

const boxLink = (box) => link(box, box.label, box.kind === "end" ? box.name : box.type);
const layerLink = (layer) =>
  link(layer, layer.name, [labelsOf(layer.before), fateOf(layer)].filter(Boolean).join(" · "));
const siteLink = ({ layer, times }) => link(layer, layer.name, times === 1 ? "" : `${count(times)} times`);

function kernelLink(kernel) {
  const share = kernel.share === null ? "" : ` · ${percent(kernel.share)} of peak`;
  return link(kernel, kernel.label, duration(kernel.seconds) + share);
}

function boxFacts(box) {
  const isView = box.sort === "after" && run && box.kind === "move" && !box.kernels.length;
  const shared = box.kernels.some((kernel) => kernel.boxes.length > 1) ? ", as an even part of a shared kernel" : "";
  const cost = isView ? "no kernel of its own" : box.seconds && duration(box.seconds) + shared;
  const own = [["name", box.name], ["result", box.type], ["constants", box.weights.join(", ")]];
  return [...own, ...box.attributes, ["time", cost]];
}

// For each sort: what it is called, its heading, and its facts.
const DESCRIPTIONS = {
  before: (box) => ["Imported node", box.label, boxFacts(box)],
  after: (box) => ["Compiled node", box.label, boxFacts(box)],
  layer: (layer) => ["Source layer", layer.name, [["fate", fateOf(layer)], ["into", layer.heir?.name]]],
  rule: (rule) => ["Rule", rule.name, [["fired", counted(rule.times, "time")]]],
  kernel: (kernel) => [
    "Kernel",
    kernel.label,
    [
      ["name", kernel.name],
      ["runs as", kernel.runs_as],
      ["calls", count(kernel.calls)],
      ["time", `${duration(kernel.seconds)}, ${percent(kernel.seconds / (totalSeconds || 1))} of the run`],
      ["work", kernel.flops && `${quantity(kernel.flops, "FLOP")} at ${rateOf(kernel).toFixed(1)} GFLOP/s`],
      ["of peak", kernel.share === null ? `no share: ${kernel.unrated}` : percent(kernel.share)],
    ],
  ],
  buffer: (buffer) => [
    "Buffer",
    quantity(buffer.size, "B"),
    [
      ["bytes", count(buffer.size)],
      ["offset", count(buffer.offset)],
      ["steps", `${count(buffer.first + 1)} to ${count(buffer.last + 1)}`],
    ],
  ],
};

function lineageLists(item, lineage) {
  const others = (items) => items.filter((other) => other !== item);
  if (item.sort === "rule") return linkList("Where", item.sites, siteLink);
  if (item.sort === "buffer") {
    const writer = linkList("First written by", [item.writer], kernelLink);
    return [writer, linkList("Last used by", [item.lastUser], kernelLink)];
  }
  const fired = unique(lineage.layers.flatMap((layer) => layer.fired.map((site) => site.rule)));
  return [
    linkList(item.sort === "layer" ? "Fused with" : "Source layers", others(lineage.layers), layerLink),
    linkList("Compiled nodes", others(lineage.after), boxLink),
    linkList("Kernels", others(lineage.kernels), kernelLink),
    linkList("Rules that fired here", fired, (rule) => link(rule, rule.name)),
    linkList("Reads", item.reads ?? [], boxLink),
    linkList("Read by", item.readers ?? [], boxLink),
  ];
}

function showDetails() {
  const [panel, item] = [byId("details"), state.selected];
  panel.scrollTop = 0;
  if (!item) return panel.replaceChildren(byId("help").content.cloneNode(true));
  const [sort, title, pairs] = DESCRIPTIONS[item.sort](item);
  const heading = [html("div", { class: "faint" }, sort), html("h2", { tabindex: -1 }, breakable(head(title, 300)))];
  panel.replaceChildren(...heading, facts(pairs), ...lineageLists(item, state.lineage).flat());
}
