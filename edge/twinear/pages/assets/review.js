// The list of events: playing, marking and the keys. Names only ever reach the page as text.

const WRONG = "unknown";
const LOUDEST_BOOST = 30; // quiet clips are played louder, by up to this factor
const byId = (id) => document.getElementById(id);
const [review, list, chooser] = ["review", "events", "chooser"].map(byId);
const classes = new Set(JSON.parse(review.dataset.classes));
const used = JSON.parse(sessionStorage.getItem("used") ?? "[]"); // the classes behind the keys 1 to 9
const eventOf = new WeakMap();

let current = null; // the card that the keys act on
let next = null; // where the following page begins
let loading = null;
let listing = 0; // counts the changes of filter, so that a late answer to an old one is dropped
let saving = Promise.resolve(); // marks are sent in order
let playing = null;
let playsOn = false; // whether moving to a card plays it
let speakers = null;

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("twinear review does not answer. Start it again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function fail(error) {
  byId("failure").textContent = error.message;
}

function loadMore() {
  const own = listing;
  const query = new URLSearchParams(location.search);
  query.set("class", byId("class").value);
  query.set("show", byId("show").value);
  query.set("before", next ?? "");
  loading ??= ask(`events?${query}`)
    .then((response) => response.json())
    .then((page) => {
      if (own !== listing) return;
      list.append(...page.events.map(newCard));
      next = page.next;
      byId("more").hidden = next === null;
      byId("none").hidden = list.children.length > 0;
      if (!current) setCurrent(list.firstElementChild);
    })
    .catch(fail)
    .finally(() => {
      if (own === listing) loading = null;
    });
  return loading;
}

function startList() {
  stop();
  listing += 1;
  current = next = loading = null;
  list.replaceChildren();
  return loadMore();
}

function newCard(event) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  const scale = event.calibration === null ? ", calibration unknown" : event.calibration ? "" : " re full scale";
  eventOf.set(card, event);
  part("b").textContent = event.label;
  part(".time").textContent = event.time;
  part(".facts").textContent =
    `${event.seconds.toFixed(1)} s, ${Math.round(event.confidence * 100)}%, ${event.level.toFixed(0)} dBA${scale}` +
    (event.with.length ? `. With ${event.with.join(", ")}` : "");
  if (event.clip) {
    part("img").src = `spectrogram?${new URLSearchParams({ id: event.id })}`;
    part(".sound").setAttribute("aria-label", `Play ${event.label}, ${event.time}`);
    part(".sound").onclick = () => togglePlay(card);
  }
  part(event.clip ? ".absent" : ".sound").remove();
  part(".right").onclick = () => mark(card, card.dataset.mark === "right" ? null : event.label);
  part(".wrong").onclick = () => mark(card, card.dataset.mark === "wrong" ? null : WRONG);
  part(".other").onclick = openChooser;
  for (const type of ["focusin", "click"]) card.addEventListener(type, () => setCurrent(card), true);
  showMark(card);
  return card;
}

function showMark(card) {
  const { label, mark } = eventOf.get(card);
  const kind = mark === null ? "" : mark === label ? "right" : mark === WRONG ? "wrong" : "other";
  card.dataset.mark = kind;
  card.querySelector(".verdict").textContent = kind === "other" ? mark : kind;
  for (const button of card.querySelectorAll(".marks button")) button.setAttribute("aria-pressed", button.className === kind);
}

function setCurrent(card) {
  current?.classList.remove("current");
  current = card;
  current?.classList.add("current");
}

async function move(forwards) {
  if (forwards && !current.nextElementSibling && next !== null) await loadMore();
  const card = forwards ? current?.nextElementSibling : current.previousElementSibling;
  if (!card) return;
  setCurrent(card);
  card.focus({ preventScroll: true });
  card.scrollIntoView({ block: "nearest" });
  if (playsOn) play(card);
  if (next !== null && !card.nextElementSibling?.nextElementSibling) loadMore();
}

// The card shows a mark only once the log has it.
function mark(card, label) {
  const event = eventOf.get(card);
  const body = JSON.stringify({ id: event.id, label });
  saving = saving
    .then(() => ask("mark", { method: "POST", headers: { "Content-Type": "application/json" }, body }))
    .then((response) => response.json())
    .then((answer) => {
      event.mark = answer.mark;
      showMark(card);
      const verdict = card.querySelector(".verdict").textContent || "no mark";
      byId("status").textContent = `Saved: ${event.label}, ${event.time}: ${verdict}`;
    })
    .catch((error) => fail(new Error(`The mark on ${event.label}, ${event.time}, was not saved. ${error.message}`)));
}

function markAndMove(label) {
  mark(current, label);
  move(true);
}

function stop() {
  const { card, source, head } = playing ?? {};
  playing = null;
  source?.stop();
  head?.cancel();
  card?.classList.remove("playing");
}

function togglePlay(card) {
  playsOn = playing?.card !== card;
  if (playsOn) play(card);
  else stop();
}

async function play(card) {
  stop();
  const event = eventOf.get(card);
  if (!event.clip) return;
  const own = (playing = { card });
  try {
    speakers ??= new AudioContext();
    const response = await ask(`clip?${new URLSearchParams({ id: event.id })}`);
    const buffer = await speakers.decodeAudioData(await response.arrayBuffer());
    if (playing !== own) return;
    let peak = 0;
    for (let channel = 0; channel < buffer.numberOfChannels; channel++) {
      for (const sample of buffer.getChannelData(channel)) peak = Math.max(peak, Math.abs(sample));
    }
    const gain = Math.min(Math.max(0.5 / peak, 1), LOUDEST_BOOST);
    own.source = new AudioBufferSourceNode(speakers, { buffer });
    own.source.connect(new GainNode(speakers, { gain })).connect(speakers.destination);
    own.source.onended = () => playing === own && stop();
    own.source.start();
    own.head = card.querySelector(".head").animate({ left: ["0%", "100%"] }, buffer.duration * 1000);
    card.classList.add("playing");
  } catch (error) {
    if (playing === own) stop();
    fail(error);
  }
}

function openChooser() {
  byId("name").value = "";
  showChoices();
  chooser.showModal();
}

// Enter takes the first choice: the class of that name, then those that begin with it or hold it, then a new class.
function showChoices() {
  const plain = (name) => name.toLowerCase().replaceAll("_", " ");
  const typed = byId("name").value.trim();
  const rank = (name) => (plain(name) === plain(typed) ? 0 : plain(name).startsWith(plain(typed)) ? 1 : 2);
  const names = [...new Set([...used, ...classes])].filter((name) => plain(name).includes(plain(typed)));
  names.sort((a, b) => rank(a) - rank(b));
  const buttons = names.map((name) => choice(name, name));
  if (typed && !names.some((name) => rank(name) === 0)) buttons.push(choice(typed, `New class: ${typed}`));
  if (typed) buttons[0].classList.add("first");
  byId("choices").replaceChildren(...buttons);
}

function choice(name, words) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: words });
  if (used.includes(name)) {
    button.prepend(Object.assign(document.createElement("kbd"), { textContent: used.indexOf(name) + 1 }));
  }
  button.onclick = () => {
    chooser.close();
    classes.add(name);
    if (!used.includes(name) && used.length < 9) used.push(name);
    sessionStorage.setItem("used", JSON.stringify(used));
    markAndMove(name);
  };
  return button;
}

const KEYS = {
  " ": () => togglePlay(current),
  j: () => move(true),
  k: () => move(false),
  r: () => markAndMove(eventOf.get(current).label),
  w: () => markAndMove(WRONG),
  c: openChooser,
  u: () => mark(current, null),
};

document.addEventListener("keydown", (press) => {
  if (!current || chooser.open || press.ctrlKey || press.metaKey || press.altKey) return;
  if (press.target.matches("input, select") || (press.key === " " && press.target.matches("button, summary"))) return;
  const { top, bottom } = byId("list").getBoundingClientRect();
  if (bottom < 0 || top > innerHeight) return; // nothing is marked unseen, and Space scrolls the report
  const arrow = list.contains(press.target) && { ArrowDown: "j", ArrowUp: "k" }[press.key];
  const key = arrow || press.key.toLowerCase();
  const action = /^[1-9]$/.test(key) && used[key - 1] ? () => markAndMove(used[key - 1]) : KEYS[key];
  if (!action) return;
  press.preventDefault();
  if (!press.repeat || "jk".includes(key)) action();
});

byId("class").append(...JSON.parse(review.dataset.logged).map((name) => new Option(name, name)));
byId("class").onchange = byId("show").onchange = startList;
byId("more").onclick = loadMore;
byId("name").oninput = showChoices;
byId("cancel").onclick = () => chooser.close();
byId("failure").onclick = () => fail({ message: "" });
chooser.querySelector("form").onsubmit = (submit) => {
  submit.preventDefault();
  chooser.querySelector(".first")?.click();
};
if (review.dataset.state === "events") startList();
