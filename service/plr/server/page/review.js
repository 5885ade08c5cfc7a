import { Review, withEdge } from "./decisions.js";
import { byId, element } from "./dom.js";
import { NeedsKey, call, hasKey, json, setKey } from "./server.js";
import { Timeline } from "./timeline.js";

const PAGE = 100;
const NUDGE_SECONDS = 0.1;
const player = byId("player");
let reviews = [];
let review = null;
let selected;
let listed = PAGE;
let stopAt = Infinity;
// Only the latest thing that was asked for is shown, whichever answer comes last.
let asked = 0;

function say(text, isError = false) {
  Object.assign(byId("message"), { textContent: text, className: isError ? "error" : "" });
}

const guarded = (action) => async (...given) => {
  try {
    await action(...given);
  } catch (error) {
    if (error instanceof NeedsKey) byId("sign-in").hidden = false;
    if (error instanceof NeedsKey && !hasKey()) say("This server needs its API key.");
    else say(error.message, true);
    if (review) draw();
  }
};

function seek(time) {
  if (!player.hidden) player.currentTime = Math.max(time, 0);
}

const overview = new Timeline(byId("overview"), { choose, seek });
const detail = new Timeline(byId("detail"), { choose, seek, move: guarded(move) });

function draw() {
  byId("name").textContent = review.name;
  byId("more").hidden = listed >= reviews.length;
  byId("videos").replaceChildren(...reviews.slice(0, listed).map((each) => {
    const note = each.result.error ? "failed" : `${each.open} of ${each.segments.length} to review`;
    const onclick = guarded(() => show(each));
    return element("li", {}, element("button", { onclick, ariaCurrent: String(each === review) }, each.name, element("small", {}, note)));
  }));
  byId("segments").replaceChildren(...review.order.map((index) => {
    const [{ label, confidence, judged, unrefined }, { start, end, state }] = [review.segments[index], review.decisions[index]];
    const cells = [label ?? "", start.toFixed(2), end.toFixed(2), unrefined ?? (judged ? confidence.toFixed(2) : ""), state].map((text) => element("td", {}, text));
    return element("tr", { onclick: () => choose(index), ariaSelected: String(index === selected) }, ...cells);
  }));
  byId("segments").querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest" });

  const first = review.segments.reduce((least, segment) => Math.min(least, segment.start), Infinity);
  // Times that count from some epoch begin at the first segment.
  const whole = [first > 1e6 ? first : Math.min(first, 0), review.duration || 1];
  overview.draw(review, selected, ...whole);
  const spans = selected === undefined ? [] : [review.decisions[selected], review.segments[selected].original];
  const [start, end] = [Math.min(...spans.map((s) => s.start)), Math.max(...spans.map((s) => s.end))];
  detail.draw(review, selected, ...(spans.length ? [start - (end - start) / 2, end + (end - start) / 2] : whole));
}

function choose(index) {
  selected = index;
  if (index !== undefined) seek(review.decisions[index].start);
  draw();
}

function step(by) {
  const place = review.order.indexOf(selected) + by;
  choose(review.order[Math.min(Math.max(place, 0), review.order.length - 1)]);
}

function decide(state) {
  if (selected === undefined) return;
  review.decide(selected, state);
  step(1);
}

function move(edges) {
  review.decide(selected, "moved", edges);
  draw();
}

function nudge(event, by) {
  if (selected === undefined) return;
  const [edge, now] = [event.shiftKey ? "end" : "start", review.decisions[selected]];
  move(withEdge(now, edge, now[edge] + by * NUDGE_SECONDS, review.duration));
  seek(review.decisions[selected][edge]);
}

function play() {
  if (player.hidden || selected === undefined) return;
  seek(review.decisions[selected].start);
  stopAt = review.decisions[selected].end;
  return player.play();
}

function showVideo(blob) {
  URL.revokeObjectURL(player.src);
  player.hidden = !blob;
  if (blob) player.src = URL.createObjectURL(blob);
  else player.pause();
  for (const timeline of [overview, detail]) timeline.showTime(null);
  choose(selected);
}

async function show(chosen) {
  review = chosen;
  listed = Math.max(listed, reviews.indexOf(review) + 1);
  selected = review.order.find((index) => review.decisions[index].state === "unreviewed") ?? review.order[0];
  say(review.result.error ?? (review.segments.length ? "" : "Nothing was found in this video."), !!review.result.error);
  showVideo(review.file);
  if (review.result.video && !review.file) {
    const blob = await (await call(`videos/${encodeURIComponent(review.result.video)}/file`)).blob();
    if (review === chosen) showVideo(blob);
  }
}

/** `load` gives the results. `source` tells their decisions from those of any others. */
async function open(source, load, file) {
  const mine = ++asked;
  say("Working…");
  const results = await load();
  if (mine !== asked) return;
  reviews = results.map((result) => Object.assign(new Review(source, result), { file })).sort((a, b) => a.lowest - b.lowest);
  [listed, review] = [PAGE, null];
  byId("work").hidden = byId("download").disabled = !reviews.length;
  if (reviews.length) await show(reviews[0]);
  else say("No video of this job has finished yet.");
}

function openJob(id) {
  history.replaceState(null, "", `#${id}`);
  return open(id, async () => {
    const lines = await (await call(`jobs/${encodeURIComponent(id)}/results`)).text();
    return lines.split("\n").filter(Boolean).map((line) => JSON.parse(line));
  });
}

function openFile(file) {
  const [form, isArray] = [new FormData(), /\.npy$/i.test(file.name)];
  form.append(isArray ? "features" : "video", file);
  const load = async () => [{ id: file.name.replace(/\.\w+$/, ""), ...(await json("detect", form)) }];
  return open(`file ${file.size}`, load, isArray ? undefined : file);
}

async function download() {
  const done = reviews.filter((each) => !each.result.error);
  const videos = done.map(({ result, decisions }) => ({ result, decisions }));
  const reply = await call("download", { format: byId("format").value, fps: byId("fps").valueAsNumber || null, videos });
  const name = reply.headers.get("Content-Disposition").split("=")[1];
  element("a", { href: URL.createObjectURL(await reply.blob()), download: name }).click();
  const left = done.reduce((sum, each) => sum + each.open, 0);
  say(`Downloaded ${done.length} of ${reviews.length} videos, with ${left} segments unreviewed.`);
}

async function start() {
  const [{ jobs }, { formats, example }] = await Promise.all([json("jobs?limit=200"), json("review")]);
  const described = (job) => `${new Date(job.created).toLocaleString()}, ${job.succeeded} of ${job.total} videos, ${job.state}`;
  byId("sign-in").hidden = true;
  byId("demo").hidden = !example;
  byId("jobs").replaceChildren(new Option(jobs.length ? "Choose" : "None yet", ""), ...jobs.map((job) => new Option(described(job), job.id)));
  byId("format").replaceChildren(...formats.map((name) => new Option(name, name, false, name === "csv")));
  say("Open a job, or label a video or an .npy file of features.");
  if (location.hash) await openJob((byId("jobs").value = location.hash.slice(1)));
}

const KEYS = {
  arrowdown: () => step(1),
  arrowup: () => step(-1),
  arrowleft: (event) => nudge(event, -1),
  arrowright: (event) => nudge(event, 1),
  a: () => decide("accepted"),
  r: () => decide("reverted"),
  x: () => decide("rejected"),
  u: () => choose(review.undo() ?? selected),
  n: () => show(reviews[(reviews.indexOf(review) + 1) % reviews.length]),
  p: play,
};

document.onkeydown = guarded((event) => {
  const action = KEYS[event.key.toLowerCase()];
  if (!action || !review || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("select, input:not([type=file])")) return;
  event.preventDefault();
  return action(event);
});
for (const [id, key] of Object.entries({ accept: "a", revert: "r", reject: "x", undo: "u" })) byId(id).onclick = guarded(KEYS[key]);
byId("more").onclick = () => ((listed += PAGE), draw());
byId("download").onclick = guarded(download);
byId("demo").onclick = guarded(() => open("demo", async () => [{ id: "demo", ...(await json("refine", await json("example"))) }]));
byId("file").onchange = guarded(({ target }) => target.files[0] && openFile(target.files[0]));
byId("local").onchange = ({ target }) => showVideo((review.file = target.files[0]));
byId("jobs").onchange = guarded(({ target }) => (target.blur(), target.value && openJob(target.value)));
byId("format").onchange = ({ target }) => {
  byId("fps-field").hidden = !/^(frames|label-studio(-min)?)$/.test(target.value);
  target.blur();
};
byId("sign-in").onsubmit = guarded((event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  return start();
});
player.onerror = () => say("This browser cannot play the video; the labels can be reviewed without it.", true);
player.ontimeupdate = () => {
  for (const timeline of [overview, detail]) timeline.showTime(player.hidden ? null : player.currentTime);
  if (player.currentTime >= stopAt) player.pause();
};
player.onpause = () => (stopAt = Infinity);
guarded(start)();
