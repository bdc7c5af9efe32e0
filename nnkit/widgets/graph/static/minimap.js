// The whole drawing in small, with the part that the pane shows. A press moves there.

const MARK_FILLS = { added: "#30a46c", wider: "#30a46c", changed: "#e07b00" };
const MINIMAP = { width: 60, mostHeight: 300, padding: 5 };

class Minimap {
  constructor(viewport) {
    this.viewport = viewport;
    this.canvas = h("canvas");
    this.window = h("div.nn-window");
    this.element = h(
      "div.nn-minimap",
      { title: "Overview: press to move" },
      this.canvas,
      this.window,
    );
    this.element.onpointerdown = this.element.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      if (event.type === "pointerdown") this.element.setPointerCapture(event.pointerId);
      else if (!this.element.hasPointerCapture(event.pointerId)) return;
      const { left, top } = this.canvas.getBoundingClientRect();
      const x = (event.clientX - left - this.left) / this.across;
      viewport.centre(x, (event.clientY - top - MINIMAP.padding) / this.down);
    };
  }

  /** Networks are long and thin, so the two axes have scales of their own. */
  draw({ boxes, width, height }) {
    const { canvas } = this;
    const room = Math.min(MINIMAP.mostHeight, this.viewport.room.height - 24) - 2 * MINIMAP.padding;
    this.across = Math.min(0.16, (MINIMAP.width - 2 * MINIMAP.padding) / width);
    this.down = Math.min(Math.max(this.across, 30 / height), room / height);
    this.left = (MINIMAP.width - width * this.across) / 2;
    const tall = Math.ceil(height * this.down) + 2 * MINIMAP.padding;
    [canvas.width, canvas.height] = [2 * MINIMAP.width, 2 * tall];
    canvas.style.cssText = `width: ${MINIMAP.width}px; height: ${tall}px`;
    const context = canvas.getContext("2d");
    context.setTransform(2, 0, 0, 2, 2 * this.left, 2 * MINIMAP.padding);
    for (const box of boxes.values()) {
      const { mark } = box.element.dataset;
      const marked = mark && (MARK_FILLS[mark] ?? "#e5484d");
      context.fillStyle = box.isOpen ? "#8792a530" : marked || box.fill;
      const size = [box.width * this.across, box.height * this.down].map((s) => Math.max(s, 0.75));
      context.fillRect(box.x * this.across, box.y * this.down, ...size);
    }
    this.follow();
  }

  follow() {
    const { x, y, scale, width, height, room } = this.viewport;
    const holdsAll =
      x >= 0 && y >= 0 && x + width * scale <= room.width && y + height * scale <= room.height;
    this.element.hidden = holdsAll || !this.down || !this.viewport.hasMinimap;
    const left = Math.max(0, this.left - (x / scale) * this.across);
    const right = Math.min(MINIMAP.width, this.left + ((room.width - x) / scale) * this.across);
    Object.assign(this.window.style, {
      left: `${left}px`,
      width: `${right - left}px`,
      top: `${MINIMAP.padding - (y / scale) * this.down}px`,
      height: `${Math.max(4, (room.height / scale) * this.down)}px`,
    });
  }
}
