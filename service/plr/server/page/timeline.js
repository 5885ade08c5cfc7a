import { withEdge } from "./decisions.js";
import { element } from "./dom.js";

// So many standard deviations cover nine errors in ten.
const COVER = 1.645;
const MOST_LANES = 4;

/** Draws a stretch of a video. `on` has choose(index), seek(time) and, to make edges draggable, move(edges). */
export class Timeline {
  #first = 0;
  #last = 1;
  #lane = 0;
  #playhead = element("div", { className: "playhead", hidden: true });

  constructor(root, on) {
    this.root = root;
    this.on = on;
    root.onclick = (event) => event.target.matches(".now, .handle") || on.seek(this.#time(event));
  }

  draw(review, selected, first, last) {
    [this.#first, this.#last] = [first, last];
    this.root.replaceChildren(...this.#ticks(), this.#playhead);
    const ends = [];
    for (const index of [...review.segments.keys()].sort((a, b) => review.segments[a].start - review.segments[b].start)) {
      const [segment, now] = [review.segments[index], review.decisions[index]];
      if (Math.max(now.end, segment.original.end) < first || Math.min(now.start, segment.original.start) > last) continue;
      // By the model's edges, so that a segment keeps its lane while it is edited.
      const free = ends.findIndex((end) => end <= segment.start + 0.1 * (segment.end - segment.start));
      this.#lane = free < 0 ? Math.min(ends.length, MOST_LANES - 1) : free;
      ends[this.#lane] = segment.end;
      if (!this.on.move || index === selected) this.#add("given", segment.original);
      const bar = this.#add(`now ${now.state}`, now, `${segment.label ?? ""} ${segment.unrefined ? "unrefined" : segment.judged ? segment.confidence.toFixed(2) : ""}`);
      bar.title = bar.textContent;
      bar.onclick = () => this.on.choose(index);
      bar.classList.toggle("selected", index === selected);
      if (index !== selected || !this.on.move) continue;
      for (const edge of ["start", "end"]) {
        const reach = COVER * segment[`${edge}_std`];
        this.#add("doubt", { start: segment[edge] - reach, end: segment[edge] + reach });
        this.#handle(edge, now, bar, review.duration);
      }
    }
    this.root.style.setProperty("--lanes", Math.max(ends.length, 1));
  }

  showTime(time) {
    this.#playhead.hidden = time === null;
    this.#playhead.style.left = this.#share(time - this.#first);
  }

  #handle(edge, now, bar, duration) {
    const handle = this.#add(`handle ${edge}`, { start: now[edge] });
    handle.onpointerdown = (down) => {
      let edges = null;
      handle.setPointerCapture(down.pointerId);
      handle.onpointermove = (event) => {
        edges = withEdge(now, edge, now[edge] + this.#time(event) - this.#time(down), duration);
        this.#place(handle, { start: edges[edge] });
        this.#place(bar, edges);
        this.on.seek(edges[edge]);
      };
      handle.onlostpointercapture = () => {
        handle.onpointermove = null;
        if (edges && edges[edge] !== now[edge]) this.on.move(edges);
      };
    };
  }

  #ticks() {
    const rough = (this.#last - this.#first) / 8;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    const times = Array.from({ length: 9 }, (_, n) => (Math.ceil(this.#first / step) + n) * step);
    return times.map((start) => this.#place(element("div", { className: "tick" }, `${+start.toFixed(4)} s`), { start }));
  }

  #add(className, span, text = "") {
    const part = this.#place(element("div", { className }, text), span);
    part.style.setProperty("--lane", this.#lane);
    return this.root.appendChild(part);
  }

  #place(part, { start, end }) {
    part.style.left = this.#share(start - this.#first);
    if (end !== undefined) part.style.width = this.#share(end - start);
    return part;
  }

  #share(seconds) {
    return `${(100 * seconds) / (this.#last - this.#first)}%`;
  }

  #time(event) {
    const box = this.root.getBoundingClientRect();
    return this.#first + ((event.clientX - box.left) / box.width) * (this.#last - this.#first);
  }
}
