// What is live at the peak: a bar of the categories, and a flame graph of the stacks, with callers on top.

const colorOfCategory = (name) => `var(--${name.replace(" ", "-")})`;
const withoutFolder = (frame) => frame.replace(/^\S*\//, "");
const sumOf = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

function showCategories(trace) {
  const groups = trace.by_category.filter((group) => group.bytes_at_peak > 0);
  byId("categories").hidden = groups.every((group) => group.name === "other");
  const colored = (group, node) => {
    node.style.background = colorOfCategory(group.name);
    return node;
  };
  byId("category-bar").replaceChildren(...groups.map((group) => {
    const part = colored(group, element("div", { title: group.name }));
    part.style.flexGrow = group.bytes_at_peak;
    return part;
  }));
  byId("category-key").replaceChildren(...groups.map((group) => element("span", {},
    colored(group, element("i", { className: "swatch" })),
    `${group.name} ${formatSize(group.bytes_at_peak)} (${formatShare(group.bytes_at_peak / trace.peak_live_bytes)})`)));
}

/** The frames of other owners are folded into their callers, and frames that then meet are merged. */
function treeOf(graph, owners) {
  const nodeNamed = (name, caller) => ({ name, caller, callees: new Map(), bytes: graph.categories.map(() => 0) });
  const nodes = [nodeNamed("All that is live at the peak", null)];
  graph.caller.forEach((callerIndex, index) => {
    const [caller, name] = [nodes[callerIndex], graph.name[index]];
    const isShown = index > 0 && owners.includes(graph.owner[index]);
    if (isShown && !caller.callees.has(name)) caller.callees.set(name, nodeNamed(name, caller));
    nodes[index] = isShown ? caller.callees.get(name) : caller;
    for (let node = nodes[index]; node; node = node.caller)
      graph.bytes[index].forEach((bytes, category) => { node.bytes[category] += bytes; });
  });
  return nodes[0];
}

function drawFlame(graph, focus, peak) {
  const narrowest = sumOf(focus.bytes) / 500;
  function barOf(node) {
    const total = sumOf(node.bytes);
    const parts = graph.categories.map((name, index) => ({ name, bytes: node.bytes[index] })).filter((part) => part.bytes > 0);
    const bar = element("button", { type: "button", onclick: () => drawFlame(graph, node, peak) }, `${withoutFolder(node.name)} \u00b7 ${formatSize(total)}`);
    let edge = 0;
    const stops = parts.map((part) => `${colorOfCategory(part.name)} ${edge}% ${edge += 100 * part.bytes / total}%`);
    bar.style.background = `linear-gradient(to right, ${stops})`;
    bar.onpointermove = (event) => showTooltip(event, [
      node.name, `${formatSize(total)}, ${formatShare(total / peak)} of the peak`,
      ...parts.map((part) => `${part.name}: ${formatSize(part.bytes)}`)]);
    bar.onpointerleave = (event) => showTooltip(event, []);
    return bar;
  }
  function branchOf(node, whole) {
    const total = sumOf(node.bytes);
    const callees = [...node.callees.values()].filter((callee) => sumOf(callee.bytes) > narrowest);
    callees.sort((one, other) => sumOf(other.bytes) - sumOf(one.bytes));
    const branch = element("div", {}, barOf(node), element("div", { className: "callees" }, ...callees.map((callee) => branchOf(callee, total))));
    branch.style.width = `${100 * total / whole}%`;
    return branch;
  }
  const callers = [];
  for (let node = focus.caller; node; node = node.caller) callers.unshift(Object.assign(barOf(node), { className: "caller" }));
  byId("flame").replaceChildren(...callers, branchOf(focus, sumOf(focus.bytes)));
}

function showPeak(trace) {
  const graph = trace.flame_graph;
  byId("peak-section").hidden = !graph;
  if (!graph) return;
  showCategories(trace);
  const choices = [
    { title: "Your code", owners: ["user", "operator"] },
    { title: "With libraries", owners: ["user", "library", "operator"] },
    { title: "Every frame", owners: ["user", "library", "runtime", "operator"] },
  ];
  const buttons = choices.map((choice) => element("button", { type: "button", onclick: () => choose(choice) }, choice.title));
  function choose(choice) {
    buttons.forEach((button, index) => { button.ariaPressed = choices[index] === choice; });
    drawFlame(graph, treeOf(graph, choice.owners), trace.peak_live_bytes);
  }
  byId("flame-choice").replaceChildren(...buttons);
  choose(choices[graph.owner.includes("user") ? 0 : 1]);
}
