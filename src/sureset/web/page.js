// The review page. Users' text only ever reaches the document as text, never as markup.
const $ = id => document.getElementById(id);
const KEYED = 9, MOST_SHOWN = 300, POLL_MS = 700, RENEW_MS = 15000;
const who = crypto.getRandomValues(new Uint32Array(3)).join("-");
const typed = $("typed"), alphabet = new Intl.Collator(undefined, { numeric: true });

let view = null;          // the server's last word
let options = [];         // the labels on offer, in the order shown
let current = -1;         // the one that Enter would choose
let lastCall = 0, lastActive = 0, calls = Promise.resolve();
let isSaving = false, isCut = false;
const picked = new Set(); // where a row takes several labels
const answers = [];       // this tab's, for undo
const seen = new Set();   // labels in order of arrival, so that a new one moves nobody's key
const prose = new Set();  // columns that have held sentences, which keep their place from then on

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function post(call, move = {}) {
  const token = sessionStorage.getItem("token");
  return fetch(`review/${call}`, {
    method: "POST",
    keepalive: call === "leave",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: JSON.stringify({ who, ...move }),
  });
}

// Calls go one at a time, so that an old view never replaces a newer one. Null means no answer.
function send(call, move = () => ({})) {
  lastCall = Infinity;
  return calls = calls.then(async () => {
    try {
      const response = await post(call, move());
      $("sign-in").hidden = response.status !== 401;
      if (response.status === 401) return askForToken();
      const body = await response.json();
      if (!response.ok) return tell(body.detail);
      if (call !== "next" || body.notice || isCut) tell(body.notice);
      isCut = false;
      show(body);
      return body;
    } catch {
      isCut = true;
      if (call !== "next") tell("That was not saved: the server did not take it. Your earlier answers are safe.");
      else if (!$("notice").textContent) tell("The server is not answering. Your answers are safe, and this page will keep trying.");
      return null;
    } finally {
      lastCall = Date.now();
    }
  });
}

const refresh = () => send("next", () => ({ key: view?.card?.key ?? "" }));

function tell(text) {
  $("notice").textContent = text;
}

function askForToken() {
  if (sessionStorage.getItem("token")) tell("That is not the token.");
  $("row").hidden = $("answer").hidden = $("rest").hidden = true;
  $("token").focus();
}

// A key pressed before the next row is on screen was not meant for that row.
async function answer(label) {
  if (isSaving || !view?.card) return;
  isSaving = true;
  const key = view.card.key, reply = await send("answer", () => ({ key, label }));
  if (reply && !reply.notice) answers.push({ key, label });
  isSaving = false;
  showLast();
}

async function undo() {
  if (isSaving || !answers.length) return;
  isSaving = true;
  const { key, label } = answers.at(-1), reply = await send("undo", () => ({ key }));
  if (reply) answers.pop();
  else if (reply !== null) answers.length = 0;
  isSaving = false;
  showLast(reply ? `Took back: ${spelled(label)}` : "");
}

function spelled(label) {
  return label === null ? "can't tell" : [label].flat().join(", ") || "no labels";
}

function showLast(text) {
  $("undo").disabled = !answers.length || view.headway.is_finished;
  $("last").textContent = text ?? (answers.length ? `Saved: ${spelled(answers.at(-1).label)}` : "");
}

function show(next) {
  const isNewRow = next.card?.key !== view?.card?.key || $("row").hidden;
  const { question, headway, card } = view = next;
  document.title = $("title").textContent = question.title;
  $("count").textContent = `${headway.done.toLocaleString()} done, ${headway.left.toLocaleString()} to go`;
  Object.assign($("bar"), { max: headway.done + headway.left || 1, value: headway.done });
  $("note").textContent = card ? headway.note : "";
  $("row").hidden = $("answer").hidden = $("cant-tell").disabled = !card;
  $("rest").hidden = !!card;
  if (headway.is_finished) showLast("");
  if (!card) {
    $("rest-title").textContent = headway.is_finished ? "All done. Thank you."
      : headway.left ? "Other people have the last rows." : "No rows are waiting.";
    $("rest-text").textContent = headway.note;
  } else if (isNewRow) {
    showRow(card);
    showQuestion(question);
  }
}

function showRow(card) {
  for (const [name, value] of card.cells) {
    if (value.length > 60 || value.split(/\s+/).length > 4) prose.add(name);
  }
  $("cells").replaceChildren(...card.cells.map(([name, value]) => {
    const cell = element("div", "", prose.has(name) ? "prose" : "");
    cell.classList.toggle("drawing", value.includes("\n") && !/\p{L}/u.test(value));
    cell.append(element("dt", name), Object.assign(element("dd", value), { dir: "auto" }));
    return cell;
  }));
  $("because").textContent = card.because && `Because: ${card.because}`;
  $("row").scrollTop = 0;
  if (!matchMedia("(prefers-reduced-motion)").matches) $("row").animate({ opacity: [0.4, 1] }, 140);
}

function showQuestion(question) {
  const { labels, is_number, allows_new, allows_several } = question;
  labels.forEach(label => seen.add(label));
  picked.clear();
  const isMany = labels.length > KEYED, mustType = !labels.length || (isMany && !areOwnKeys());
  $("target").textContent = question.target;
  $("save").hidden = !allows_several && labels.length > 0;
  $("options").classList.toggle("many", isMany && !areOwnKeys());
  $("options").classList.toggle("keypad", labels.length > 0 && areOwnKeys());
  typed.classList.toggle("spare", labels.length > 0 && !mustType);
  Object.assign(typed, {
    value: "",
    hidden: !(allows_new || mustType),
    inputMode: is_number ? "decimal" : "text",
    placeholder: is_number ? "Type a number" : !labels.length ? "Type the answer"
      : mustType ? `Search ${labels.length.toLocaleString()} labels` : "Or type another label",
  });
  (mustType ? typed : $("row")).focus();
  offer();
}

// Labels such as 0 to 9, or A to D, are their own keys.
function areOwnKeys() {
  const { labels } = view.question;
  return labels.every(label => /^[a-z\d]$/i.test(label)) && new Set(labels.map(plain)).size === labels.length;
}

function plain(text) {
  return text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").replace(/[\s_]+/g, " ").trim().toLowerCase();
}

function matching(labels, query) {
  const words = query.split(" ");
  const rank = name => name === query ? 0 : name.startsWith(query) ? 1
    : words.every(word => ` ${name}`.includes(` ${word}`)) ? 2 : 3;
  return labels.filter(label => words.every(word => plain(label).includes(word)))
    .sort((a, b) => rank(plain(a)) - rank(plain(b)) || a.length - b.length);
}

function offer() {
  const { labels, allows_new } = view.question, likely = view.card.shortlist;
  const text = typed.value.trim(), query = plain(text), known = new Set(labels);
  const sorted = [...labels].sort(alphabet.compare);
  if (query) {
    options = matching(labels, query).slice(0, MOST_SHOWN).map(label => ({ label }));
    const isNew = allows_new && labels.length && !labels.some(label => plain(label) === query);
    if (isNew) options.push({ label: text, isNew });
  } else if (labels.length && areOwnKeys()) {
    options = sorted.map(label => ({ label, key: label.toLowerCase() }));
  } else {
    const isFew = labels.length > 0 && labels.length <= KEYED;
    const first = isFew ? [...seen].filter(label => known.has(label)) : likely;
    const areDigitsFree = labels.length > 0 && !labels.some(label => /^\d/.test(label));
    options = [...new Set([...first, ...sorted])].slice(0, MOST_SHOWN)
      .map((label, at) => ({ label, key: areDigitsFree && at < first.length ? `${at + 1}` : "" }));
  }
  $("options").replaceChildren(...options.map(option => {
    const button = Object.assign(element("button"), { type: "button", onclick: () => choose(option) });
    if (option.key && option.key !== option.label.toLowerCase()) button.append(element("kbd", option.key));
    const name = button.appendChild(element("bdi"));
    name.append(...option.label.split(/(?<=_)/).flatMap(part => [part, element("wbr")]));
    if (option.isNew || likely.includes(option.label)) button.append(element("small", option.isNew ? "add as new" : "likely"));
    if (view.question.allows_several) button.ariaPressed = picked.has(option.label);
    return button;
  }));
  $("options").scrollTop = 0;
  point(query && options.length && !options[0].isNew ? 0 : -1);
}

function point(at) {
  current = at;
  [...$("options").children].forEach((button, place) => button.classList.toggle("current", place === at));
  $("options").children[at]?.scrollIntoView({ block: "nearest" });
}

function choose({ label }) {
  if (!view.question.allows_several) return answer(label);
  if (!picked.delete(label)) picked.add(label);
  typed.value = "";
  offer();
}

function confirm() {
  const text = typed.value.trim();
  if (current >= 0) choose(options[current]);
  else if (text && options.length) point(0); // a new label takes a second Enter, which a typo won't get
  else if (view.question.allows_several) text || answer([...picked]);
  else if (text && !view.question.labels.length) answer(text);
}

function onKey(event) {
  const { key, target } = event, isEmpty = !typed.value, isCommand = event.ctrlKey || event.metaKey;
  if (!view || !$("sign-in").hidden || event.isComposing) return;
  const isTyping = target === typed && (!isEmpty || !$("options").classList.contains("many"));
  const option = !isTyping && options.find(option => option.key === key.toLowerCase());
  const once = action => event.repeat || action();
  if (isCommand && key.toLowerCase() === "z" && isEmpty) once(undo);
  else if (!view.card || isCommand || event.altKey) return;
  else if (key === "?" && isEmpty) once(() => answer(null));
  else if (option) once(() => choose(option));
  else if (key === "Enter" && target.tagName !== "BUTTON") once(confirm);
  else if (key === "ArrowDown" && options.length) point(Math.min(current + 1, options.length - 1));
  else if (key === "ArrowUp" && options.length) point(Math.max(current - 1, 0));
  else if (key === "Escape") showQuestion(view.question);
  else if (key === "/" && target !== typed) typed.focus();
  else return void (/^\S$/u.test(key) && typed.focus());
  event.preventDefault();
}

document.addEventListener("keydown", onKey);
typed.oninput = offer;
$("undo").onclick = undo;
$("cant-tell").onclick = () => answer(null);
$("answer").onsubmit = event => (event.preventDefault(), confirm());
$("sign-in").onsubmit = event => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  tell("");
  refresh();
};
// The second click of a double click would land on a row that nobody has read.
$("options").addEventListener("click", event => event.detail > 1 && !view.question.allows_several && event.stopPropagation(), true);
for (const sign of ["keydown", "pointermove", "scroll"]) addEventListener(sign, () => lastActive = Date.now(), true);
addEventListener("pagehide", () => post("leave").catch(() => {}));

// With no row, keep asking for one. With a row, hold on to it for as long as someone is there.
setInterval(() => {
  if (view?.headway.is_finished || !$("sign-in").hidden || isSaving) return;
  const waited = Date.now() - lastCall;
  if (!view?.card || isCut ? waited > POLL_MS : waited > RENEW_MS && lastActive > lastCall) refresh();
}, 100);
refresh();
