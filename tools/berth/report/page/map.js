// The map of address against time. It sets pixels itself, since a hundred thousand rectangles are too many
// for the canvas to fill in one frame, and so also knows what each pixel shows.

const UNRESERVED = -1;
const HOLE = -2;
const SHADED = -3;

/** An opaque pixel for "#rrggbb", or for a mix of it with a share of another. */
function pixelOf(color, other = color, share = 0) {
  const channel = (text, index) => parseInt(text.slice(1 + 2 * index, 3 + 2 * index), 16);
  const mixed = [0, 1, 2].map((index) => channel(color, index) * (1 - share) + channel(other, index) * share);
  return new Uint32Array(Uint8ClampedArray.of(...mixed, 255).buffer)[0];
}

/** A block has a stay for each of its addresses. The most prominent come last, to be painted on top. */
function staysOf(blocks, run) {
  const { addresses, moves, unit } = run.map;
  const latest = addresses.map((address, block) => {
    const to = Math.min(blocks.born[block] + blocks.life[block], run.end);
    return { block, from: blocks.born[block], to, address: address * unit };
  });
  const stays = [...latest];
  for (let index = 0; index < moves.length; index += 3) {
    const [block, event, address] = moves.slice(index, index + 3);
    const before = latest[block];
    stays.push(latest[block] = { block, from: event, to: before.to, address: address * unit, origin: before.address });
    before.to = event;
  }
  return stays.filter((stay) => stay.address >= 0).reverse();
}

class Raster {
  resize(plot) {
    this.scale = Math.min(devicePixelRatio, 2);
    const [width, height] = [plot.area.width, plot.area.height].map((size) => Math.ceil(size * this.scale));
    if (width !== this.width || height !== this.height) {
      Object.assign(this, { width, height, canvas: element("canvas", { width, height }) });
      this.image = new ImageData(width, height);
      this.pixels = new Uint32Array(this.image.data.buffer);
      this.owners = new Int32Array(width * height);
    }
    this.pixels.fill(0);
    this.owners.fill(UNRESERVED);
    [this.firstEvent, this.topAddress] = [plot.x[0], plot.y[1]];
    this.perEvent = width / (plot.x[1] - plot.x[0]);
    this.perByte = height / (plot.y[1] - plot.y[0]);
  }

  /** A rectangle gets at least one pixel, and an edge if it has room for one. */
  fill(from, to, address, bytes, owner, pixel, edge = pixel) {
    const { width, height, pixels, owners } = this;
    const left = Math.floor((from - this.firstEvent) * this.perEvent);
    const right = Math.max(Math.floor((to - this.firstEvent) * this.perEvent), left + 1);
    const bottom = Math.ceil((this.topAddress - address) * this.perByte);
    const top = Math.min(Math.ceil((this.topAddress - address - bytes) * this.perByte), bottom - 1);
    if (right <= 0 || left >= width || bottom <= 0 || top >= height) return;
    const [first, last] = [Math.max(left, 0), Math.min(right, width)];
    const hasEdge = right - left > 3 && bottom - top > 3;
    for (let row = Math.max(top, 0); row < Math.min(bottom, height); ++row) {
      const value = hasEdge && row === top ? edge : pixel;
      for (let at = row * width + first; at < row * width + last; ++at) {
        pixels[at] = value;
        owners[at] = owner;
      }
      if (hasEdge && left >= 0) pixels[row * width + left] = edge;
    }
  }

  ownerAt(left, top) { return this.owners[Math.floor(top * this.scale) * this.width + Math.floor(left * this.scale)]; }

  copyTo({ context, area }) {
    this.canvas.getContext("2d").putImageData(this.image, 0, 0);
    context.drawImage(this.canvas, 0, 0, area.width, area.height);
  }
}

function paintGround(raster, { map, end }) {
  const hole = pixelOf(cssValue("--hole"));
  for (let at = 0; at < map.reserved.length; at += 4)
    raster.fill(map.reserved[at], map.reserved[at + 1], map.reserved[at + 2] * map.unit, map.reserved[at + 3], HOLE, hole);
  if (!map.shades) return;
  const { columns, rows, ninths } = map.shades;
  const [holeColor, blockColor] = [cssValue("--hole"), cssValue("--blocks").split(" ")[0]];
  const shades = Array.from({ length: 10 }, (_, ninth) => pixelOf(holeColor, blockColor, ninth / 9));
  const [events, bytes] = [end / columns, map.height / rows];
  for (let cell = 0; cell < ninths.length; ++cell) {
    if (ninths[cell] === "0") continue;
    const from = cell % columns * events;
    raster.fill(from, from + events, Math.floor(cell / columns) * bytes, bytes, SHADED, shades[ninths[cell]]);
  }
}

function paintMoves(plot, blocks, stays) {
  const context = plot.context;
  const columns = new Map();
  // Moves that share a column of pixels are drawn as one line.
  for (const { origin, address, from, block } of stays) {
    if (!(origin >= 0) || from < plot.x[0] || from > plot.x[1]) continue;
    const ends = [origin, address].map((end) => plot.top(end + blocks.bytes[block] / 2));
    const left = Math.round(plot.left(from));
    const [top, bottom] = columns.get(left) ?? ends;
    columns.set(left, [Math.min(top, bottom, ...ends), Math.max(top, bottom, ...ends)]);
  }
  context.fillStyle = cssValue("--move");
  context.globalAlpha = columns.size > plot.area.width / 4 ? 0.4 : 1;
  for (const [left, [top, bottom]] of columns) context.fillRect(left - 0.75, top, 1.5, Math.max(bottom - top, 2));
}

function explainStay(trace, stay) {
  const { born, life, bytes, site, sites, stream, streams } = trace.picture.blocks;
  const block = stay.block;
  const died = born[block] + life[block];
  const until = died === trace.events ? "the end" : formatCount(died + 1);
  return [
    `${formatSize(bytes[block])} (${formatCount(bytes[block])} bytes)`,
    `Lives ${formatCount(life[block])} events, from ${formatCount(born[block] + 1)} to ${until}`,
    stay.origin !== undefined && `${stay.origin < 0 ? "Came back from a tier" : "Moved here"} at event ${formatCount(stay.from + 1)}`,
    trace.streams > 1 && `Stream ${streams[stream[block]]}`,
    sites[site[block]] || "The trace has no call site for it",
  ].filter(Boolean);
}

function mapScene(trace, run) {
  const blocks = trace.picture.blocks;
  const stays = staysOf(blocks, run);
  const raster = new Raster();
  const hueOf = (block) => blocks.sites.length > 1 ? blocks.site[block] : Math.floor(2 * Math.log2(blocks.bytes[block]));
  const hues = Uint32Array.from(stays, (stay) => hueOf(stay.block));
  return {
    x: [0, trace.events],
    y: [0, Math.max(run.map.height, 1)],
    paint(plot) {
      const colors = cssValue("--blocks").split(" ");
      const fills = colors.map((color) => pixelOf(color));
      const edges = colors.map((color) => pixelOf(color, cssValue("--paper"), 0.55));
      raster.resize(plot);
      paintGround(raster, run);
      stays.forEach(({ from, to, address, block }, index) => {
        const hue = hues[index] % colors.length;
        raster.fill(from, to, address, blocks.bytes[block], index, fills[hue], edges[hue]);
      });
      raster.copyTo(plot);
      if (byId("show-moves").checked) paintMoves(plot, blocks, stays);
    },
    explain(plot, left, top) {
      const owner = raster.ownerAt(left, top);
      if (owner >= 0) return explainStay(trace, stays[owner]);
      if (plot.xAt(left) > run.end) return [`Out of memory at event ${formatCount(run.end + 1)}`];
      if (owner === SHADED) return ["Blocks that are too small or brief to be drawn singly"];
      return [owner === HOLE ? "A hole: reserved, but free" : "Not reserved"];
    },
  };
}

function showMap(plot, trace, preferred) {
  const { runs, blocks, all_blocks: allBlocks } = trace.picture;
  const mapped = runs.filter((run) => run.map);
  plot.canvas.closest("section").hidden = mapped.length === 0;
  const buttons = mapped.map((run) => element("button", { type: "button", onclick: () => choose(run, true) }, run.name));
  function choose(run, keepsTime) {
    buttons.forEach((button, index) => { button.ariaPressed = mapped[index] === run; });
    plot.show(mapScene(trace, run), { keepsTime });
    byId("map-note").textContent = [
      run.end < trace.events && `This run is out of memory at event ${formatCount(run.end + 1)}.`,
      blocks.born.length < allBlocks && `Of ${formatCount(allBlocks)} blocks, ${formatCount(blocks.born.length)} ` +
        "are drawn singly: those at the peak, then the largest and longest-lived. The rest are shaded.",
      "Addresses that the run never held are left out. Hold Shift to zoom time alone.",
    ].filter(Boolean).join(" ");
  }
  byId("map-choice").replaceChildren(...buttons);
  byId("show-moves").onchange = () => plot.redraw();
  if (mapped.length > 0) choose(preferred.map((name) => mapped.find((run) => run.name === name)).find(Boolean) ?? mapped[0], false);
}
