// A canvas with axes, zoom and a tooltip. What it shows is a scene: `x` and `y` ranges, `xIsBytes`,
// `paint(plot)`, and `explain(plot, x, y)`, which gives the tooltip's lines for a point of the plot's area.

const MARGIN = { left: 72, right: 10, top: 8, bottom: 24 };

function ticksOf([low, high], count, isBytes) {
  const unit = isBytes ? 1024 ** unitOf(high) : 1;
  const rough = (high - low) / count / unit;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((factor) => factor * power >= rough) * power, 1 / unit);
  const digits = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  const ticks = [];
  for (let index = Math.ceil(low / unit / step); index * step * unit <= high; ++index) {
    const label = isBytes ? `${(index * step).toFixed(digits)} ${UNITS[unitOf(high)]}` : formatCount(index * step);
    ticks.push({ value: index * step * unit, label });
  }
  return ticks;
}

class Plot {
  constructor(host, { zoomsY = false } = {}) {
    this.zoomsY = zoomsY;
    this.canvas = element("canvas", { tabIndex: 0, role: "img", ariaLabel: host.dataset.label });
    this.context = this.canvas.getContext("2d");
    this.status = element("span", { className: "quiet status" });
    const button = (text, onclick) => element("button", { type: "button", onclick }, text);
    host.append(this.canvas, element("div", { className: "buttons" },
      button("Zoom in", () => this.zoom(0.5, 0.5, 0.5)),
      button("Zoom out", () => this.zoom(2, 0.5, 0.5)),
      button("Reset", () => this.show(this.scene)),
      this.status));
    this.listen();
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
  }

  show(scene, { keepsTime = false } = {}) {
    this.scene = scene;
    if (!keepsTime) this.x = [...scene.x];
    this.y = [...scene.y];
    this.redraw();
  }

  get width() { return Math.max(this.canvas.clientWidth - MARGIN.left - MARGIN.right, 1); }
  get height() { return Math.max(this.canvas.clientHeight - MARGIN.top - MARGIN.bottom, 1); }
  left(x) { return (x - this.x[0]) / (this.x[1] - this.x[0]) * this.area.width; }
  top(y) { return (this.y[1] - y) / (this.y[1] - this.y[0]) * this.area.height; }
  xAt(left) { return this.x[0] + left / this.width * (this.x[1] - this.x[0]); }
  yAt(top) { return this.y[1] - top / this.height * (this.y[1] - this.y[0]); }

  /** Scales a range about a fraction of it, and shifts it by a fraction, within the scene's own. */
  reframe(axis, factor, about, shift = 0) {
    const [[low, high], [least, most]] = [this[axis], this.scene[axis]];
    const span = Math.min(Math.max((high - low) * factor, axis === "x" ? 8 : 1024), most - least);
    const start = clamp(low + (high - low) * (about + shift) - span * about, least, most - span);
    this[axis] = [start, start + span];
    this.redraw();
  }

  zoom(factor, aboutX, aboutY, onlyX = false) {
    this.reframe("x", factor, aboutX);
    if (this.zoomsY && !onlyX) this.reframe("y", factor, aboutY);
  }

  pan(acrossX, acrossY) {
    this.reframe("x", 1, 0, acrossX);
    this.reframe("y", 1, 0, acrossY);
  }

  isWhole() { return ["x", "y"].every((axis) => this[axis].every((end, index) => end === this.scene[axis][index])); }

  listen() {
    const canvas = this.canvas;
    const pointOf = (event) => [event.offsetX - MARGIN.left, event.offsetY - MARGIN.top];
    canvas.addEventListener("wheel", (event) => {
      const turn = event.deltaY || event.deltaX;
      // With nothing to zoom out of, the page scrolls.
      if (turn > 0 && this.isWhole()) return;
      event.preventDefault();
      const [left, top] = pointOf(event);
      const factor = 2 ** (clamp(turn * (event.deltaMode ? 30 : 1), -200, 200) / 300);
      this.zoom(factor, clamp(left / this.width, 0, 1), clamp(1 - top / this.height, 0, 1), event.shiftKey);
      showTooltip(event, []);
    }, { passive: false });

    let dragged = null;
    const explain = (event) => {
      const [left, top] = pointOf(event);
      const isInside = this.area && left >= 0 && left < this.area.width && top >= 0 && top < this.area.height;
      showTooltip(event, isInside && !this.isStale ? this.scene.explain(this, left, top) : []);
    };
    canvas.onpointerdown = (event) => {
      dragged = pointOf(event);
      canvas.setPointerCapture(event.pointerId);
      explain(event);
    };
    canvas.onlostpointercapture = () => { dragged = null; };
    canvas.onpointermove = (event) => {
      if (dragged) {
        const point = pointOf(event);
        this.pan((dragged[0] - point[0]) / this.width, (point[1] - dragged[1]) / this.height);
        dragged = point;
      }
      explain(event);
    };
    canvas.onpointerleave = (event) => event.pointerType === "touch" || showTooltip(event, []);
    canvas.ondblclick = () => this.show(this.scene);
    canvas.onkeydown = (event) => {
      const shift = { ArrowLeft: [-0.2, 0], ArrowRight: [0.2, 0], ArrowUp: [0, 0.2], ArrowDown: [0, -0.2] }[event.key];
      const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
      if (event.ctrlKey || event.metaKey || (!shift && !factor)) return;
      event.preventDefault();
      if (shift) this.pan(...shift);
      if (factor) this.zoom(factor, 0.5, 0.5);
    };
  }

  redraw() {
    if (this.isStale || !this.scene) return;
    this.isStale = true;
    requestAnimationFrame(() => {
      this.isStale = false;
      this.draw();
    });
  }

  draw() {
    const { canvas, context, scene } = this;
    this.area = { width: this.width, height: this.height };
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(MARGIN.left, MARGIN.top);
    this.drawAxes();
    context.beginPath();
    context.rect(0, -2, this.area.width, this.area.height + 8);
    context.clip();
    scene.paint(this);
    const format = scene.xIsBytes ? formatSize : formatCount;
    const range = `${scene.xIsBytes ? "Capacity" : "Events"} ${format(this.x[0])} to ${format(this.x[1])}`;
    this.status.textContent = `${range}. Scroll to zoom, and drag to pan.`;
  }

  drawAxes() {
    const { context, area } = this;
    const [rule, quiet] = [cssValue("--rule"), cssValue("--quiet")];
    context.font = "12px system-ui, sans-serif";
    context.textAlign = "right";
    context.textBaseline = "middle";
    for (const { value, label } of ticksOf(this.y, area.height / 50, true)) {
      context.fillStyle = rule;
      context.fillRect(-4, Math.round(this.top(value)), area.width + 4, 1);
      context.fillStyle = quiet;
      context.fillText(label, -7, this.top(value), MARGIN.left - 8);
    }
    context.textAlign = "center";
    for (const { value, label } of ticksOf(this.x, Math.max(area.width / 110, 2), this.scene.xIsBytes)) {
      const rightmost = area.width + MARGIN.right - context.measureText(label).width / 2;
      context.fillRect(Math.round(this.left(value)), area.height, 1, 4);
      context.fillText(label, Math.min(this.left(value), rightmost), area.height + 14);
    }
  }
}
