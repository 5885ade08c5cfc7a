/** One video's result, and what a person has decided about each of its segments. */
export class Review {
  #key;
  #history = [];

  constructor(source, result) {
    this.result = result;
    // One that the model could not judge has no confidence, and so comes first.
    this.segments = result.segments?.map((one) => ({ ...one, confidence: one.confidence ?? 0, judged: one.confidence != null })) ?? (result.records ?? []).map((record) => ({ ...record, judged: true, original: record, start_std: 0, end_std: 0 }));
    this.name = String(result.notes?.name ?? result.id);
    this.order = [...this.segments.keys()].sort((a, b) => this.segments[a].confidence - this.segments[b].confidence);
    this.lowest = this.segments[this.order[0]]?.confidence ?? 1;
    this.duration = this.segments.reduce((most, s) => Math.max(most, s.end, s.original.end), result.duration ?? 0);
    this.#key = `plr/${source}/${result.model}/${result.id}`;
    const kept = JSON.parse(localStorage.getItem(this.#key));
    this.decisions = kept?.length === this.segments.length ? kept : this.segments.map(({ start, end }) => ({ state: "unreviewed", start, end }));
  }

  get open() {
    return this.decisions.filter((decision) => decision.state === "unreviewed").length;
  }

  /** Accepting keeps edges that a person has moved. */
  decide(index, state, edges) {
    const segment = this.segments[index];
    const before = this.decisions[index];
    const differs = (span) => span.start !== before.start || span.end !== before.end;
    if (state === "accepted" && differs(segment) && differs(segment.original)) [state, edges] = ["moved", before];
    const { start, end } = edges ?? { accepted: segment, reverted: segment.original, rejected: before }[state];
    this.#history.push([index, before]);
    this.#keep(index, { state, start, end });
  }

  /** Returns the segment that it was about, if there was anything to undo. */
  undo() {
    const [index, before] = this.#history.pop() ?? [];
    if (before) this.#keep(index, before);
    return index;
  }

  #keep(index, decision) {
    this.decisions[index] = decision;
    try {
      localStorage.setItem(this.#key, JSON.stringify(this.decisions));
    } catch {
      throw new Error("this browser cannot keep more decisions; download them before you close the page");
    }
  }
}

/** The edges after moving one of them, which stays in the video and on its side of the other. */
export function withEdge({ start, end }, edge, time, duration) {
  const least = Math.min(0.01, end - start);
  if (edge === "start") return { start: Math.min(Math.max(time, Math.min(start, 0)), end - least), end };
  return { start, end: Math.max(Math.min(time, duration), start + least) };
}
