// Panning and zooming a drawing inside a pane. Boxes are in the drawing's own coordinates.

const MOST_ZOOM = 4;
const READABLE_ZOOM = 0.7;
// Below the readable zoom and down to this one, blocks show their titles in large type.
const OVERVIEW_ZOOM = 0.26;
const DRAG_THRESHOLD = 4;
const MARGIN_AROUND = 22;
const NARROWEST_WITH_MINIMAP = 440;

class Viewport {
  constructor(pane, svg, scene, onMove) {
    Object.assign(this, { pane, scene, onMove, x: 0, y: 0, scale: 1, width: 0, height: 0 });
    // The pane's size is kept here, since asking for it makes the browser lay the page out.
    this.room = { width: 0, height: 0 };
    svg.addEventListener("pointerdown", (event) => this.drag(svg, event));
    svg.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  /** `hasDragged` tells the click that ends a drag from a real one. */
  drag(svg, start) {
    if (start.button !== 0 || !start.isPrimary) return;
    const { x, y } = this;
    this.hasDragged = false;
    svg.onpointermove = (event) => {
      if (event.pointerId !== start.pointerId || !event.buttons) return;
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      if (!this.hasDragged && Math.hypot(dx, dy) <= DRAG_THRESHOLD) return;
      this.hasDragged = true;
      svg.setPointerCapture(start.pointerId);
      this.moveTo(x + dx, y + dy);
    };
    svg.onpointerup = svg.onpointercancel = () => (svg.onpointermove = null);
  }

  // A touchpad's pinch arrives as a wheel with the control key. A plain wheel belongs to the
  // notebook; on a page of our own there is nothing else for it to scroll.
  wheel(event) {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.pane.getBoundingClientRect();
      const step = Math.max(-30, Math.min(30, event.deltaY * unit));
      this.zoom(Math.exp(-step / 120), event.clientX - left, event.clientY - top);
    } else if (this.pane.closest(".nnkit-page") && !this.pane.closest(".nn-embedded")) {
      this.pan(-event.deltaX * unit, -event.deltaY * unit);
    } else {
      return;
    }
    event.preventDefault();
  }

  /** Some of the drawing always stays in the pane. */
  moveTo(x, y) {
    const within = (at, size, room) => Math.max(40 - size * this.scale, Math.min(room - 40, at));
    this.x = within(x, this.width, this.room.width);
    this.y = within(y, this.height, this.room.height);
    this.scene.setAttribute("transform", `translate(${this.x},${this.y}) scale(${this.scale})`);
    this.scene.classList.toggle("distant", this.scale < 0.25);
    this.scene.classList.toggle("overview", this.scale < READABLE_ZOOM - 0.01);
    this.onMove();
  }

  pan(dx, dy) {
    this.moveTo(this.x + dx, this.y + dy);
  }

  get hasMinimap() {
    return this.room.width >= NARROWEST_WITH_MINIMAP;
  }

  /** What the buttons and the minimap take of the pane. */
  get covered() {
    return { left: 44, right: this.hasMinimap ? 78 : 12 };
  }

  get middle() {
    return (this.room.width + this.covered.left - this.covered.right) / 2;
  }

  /** Put a point of the drawing in the middle of the pane. */
  centre(x, y) {
    this.moveTo(this.middle - x * this.scale, this.room.height / 2 - y * this.scale);
  }

  scaleToHold(width, height = 0) {
    const across = this.room.width - this.covered.left - this.covered.right;
    const down = this.room.height - 2 * MARGIN_AROUND;
    return Math.min(1, Math.max(across, 60) / width, Math.max(down, 60) / height);
  }

  /** Zoom about a point of the pane; by default its middle. */
  zoom(factor, x = this.room.width / 2, y = this.room.height / 2) {
    const least = Math.min(0.25, this.scaleToHold(this.width, this.height));
    const scale = Math.max(least, Math.min(MOST_ZOOM, this.scale * factor));
    const ratio = scale / this.scale;
    this.scale = scale;
    this.moveTo(x - (x - this.x) * ratio, y - (y - this.y) * ratio);
  }

  fit() {
    this.scale = this.scaleToHold(this.width, this.height);
    this.centre(this.width / 2, this.height / 2);
  }

  /**
   * All of a small drawing; or else its top, down to `last` if that can be read, or at a readable
   * size, around `box` if it is wide.
   */
  home(box, top, last) {
    if (this.scaleToHold(this.width, this.height + top) >= READABLE_ZOOM) {
      this.scale = this.scaleToHold(this.width, this.height + top);
      return this.centre(this.width / 2, (this.height - top) / 2);
    }
    const overview = last && this.scaleToHold(this.width, last.y + last.height + 2 * top + 20);
    if (overview >= OVERVIEW_ZOOM) {
      this.scale = overview;
      return this.moveTo(this.middle - (this.width * this.scale) / 2, MARGIN_AROUND + top);
    }
    const holding = this.scaleToHold(this.width);
    this.scale = Math.max(READABLE_ZOOM, holding);
    const middle = holding < READABLE_ZOOM ? box.x + box.width / 2 : this.width / 2;
    this.moveTo(this.middle - middle * this.scale, MARGIN_AROUND + top);
  }

  /** Bring `box` to the middle at a readable size, unless it can be read where it is. */
  reveal(box) {
    if (this.scale < READABLE_ZOOM) this.zoom(1 / this.scale);
    const { dx, dy } = this.overhang(box);
    const height = Math.min(box.height, (this.room.height - 2 * MARGIN_AROUND) / this.scale);
    if (dx || dy) this.centre(box.x + box.width / 2, box.y + height / 2);
  }

  /** Move and shrink no more than it takes to show the width of `box`, and as much of it as fits. */
  admit(box) {
    const scale = Math.min(this.scale, Math.max(READABLE_ZOOM, this.scaleToHold(box.width)));
    const [x, y] = [this.x + (box.x + box.width / 2) * this.scale, this.y + box.y * this.scale];
    this.zoom(scale / this.scale, x, y);
    const { dx, dy } = this.overhang(box);
    this.pan(dx, dy);
  }

  /** The pan that brings `box` into the pane; of a box that is too large, its top left. */
  overhang(box) {
    const along = (offset, start, size, least, most) => {
      const from = offset + start * this.scale;
      const pan = Math.max(least - from, Math.min(0, most - from - size * this.scale));
      return Math.abs(pan) < 1 ? 0 : pan;
    };
    return {
      dx: along(this.x, box.x, box.width, this.covered.left, this.room.width - this.covered.right),
      dy: along(this.y, box.y, box.height, MARGIN_AROUND, this.room.height - MARGIN_AROUND),
    };
  }
}
