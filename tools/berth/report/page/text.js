// Figures as text, and elements to hold it. Text from a trace only ever goes into text nodes.

const byId = (id) => document.getElementById(id);
const cssValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const unitOf = (bytes) => clamp(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 0, UNITS.length - 1);

function formatSize(bytes) {
  const unit = unitOf(bytes);
  return unit === 0 ? `${Math.round(bytes)} B` : `${(bytes / 1024 ** unit).toFixed(2)} ${UNITS[unit]}`;
}

const formatCount = (count) => Math.round(count).toLocaleString("en-US");
const formatShare = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const formatRatio = (ratio) => `${ratio.toFixed(3)}\u00d7`;

function showTooltip(pointer, lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = lines.length === 0;
  if (tooltip.hidden) return;
  tooltip.replaceChildren(...lines.map((line) => element("div", {}, line)));
  const beside = (at, size, room) => Math.max(at + 14 + size < room ? at + 14 : at - 14 - size, 0);
  const left = beside(pointer.clientX, tooltip.offsetWidth, document.documentElement.clientWidth);
  tooltip.style.transform = `translate(${left}px, ${beside(pointer.clientY, tooltip.offsetHeight, innerHeight)}px)`;
}
