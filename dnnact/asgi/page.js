"use strict";
const PATIENCE_MS = 10000;
const TYPING_MS = 200;
const LONGEST_REASON = 300;
const periodMs = 1000 * document.body.dataset.period;
const form = document.getElementById("figures");
const taken = document.getElementById("taken");
const notice = document.getElementById("notice");
const pause = document.getElementById("pause");
let timer, latest, failure = "", paused = false;

// A part that holds some of the selection stays whole, so that its figures still belong together.
// A selected line ends at the start of the next part, of which it holds nothing.
function isHeld(node) {
  const selection = getSelection();
  if (!node.matches?.(".part") || selection.isCollapsed) return false;
  for (let i = 0; i < selection.rangeCount; i++) {
    const range = selection.getRangeAt(i).cloneRange();
    if (!range.intersectsNode(node)) continue;
    if (!node.contains(range.startContainer)) range.setStart(node, 0);
    if (!node.contains(range.endContainer)) range.setEnd(node, node.childNodes.length);
    if (range.toString().trim()) return true;
  }
  return false;
}

// Nodes are kept wherever they can be, and with them the focus and the scroll position.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches("input, select")) {
    if (fresh.max) old.max = fresh.max;
    return;
  }
  if (isHeld(old)) return old.classList.add("held");
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((node, i) => (olds[i] ? patch(olds[i], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

function showState() {
  taken.textContent = new Date(taken.dateTime).toLocaleString();
  if (failure) {
    const next = paused ? "Updates are paused." : "Trying again.";
    notice.textContent = `These figures are old: ${failure}. ${next}`;
  } else if (paused) {
    notice.textContent = "Updates are paused.";
  } else if (form.querySelector(".held")) {
    notice.textContent = "The outlined part is not updated while you have text selected in it.";
  } else {
    notice.textContent = "";
  }
  document.body.classList.toggle("old", Boolean(failure));
  pause.textContent = paused ? "Resume" : "Pause";
}

async function load(address) {
  let answer, text;
  try {
    answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    text = await answer.text();
  } catch (error) {
    const isLate = ["TimeoutError", "AbortError"].includes(error.name);
    throw Error(isLate ? "the server does not answer" : "the server cannot be reached");
  }
  if (!answer.ok) {
    // A proxy's page would say nothing more.
    const isReason = answer.headers.get("Content-Type")?.startsWith("text/plain") && text.trim();
    const reason = isReason ? ` (${text.trim().slice(0, LONGEST_REASON)})` : "";
    throw Error(`the server answered ${answer.status}${reason}`);
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!page.getElementById("figures")) throw Error("the server answered with another page");
  return page;
}

// The page's address keeps the filter and the order, for a reload or a link.
function rememberControls() {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of new FormData(form)) query.set(name, value);
  history.replaceState(null, "", `?${query}`);
}

async function refresh() {
  clearTimeout(timer);
  // A login in the page's own address is not allowed in a request.
  const request = (latest = load(location.origin + location.pathname + location.search));
  try {
    const page = await request;
    if (request !== latest) return;
    patch(form, page.getElementById("figures"));
    taken.dateTime = page.getElementById("taken").dateTime;
    failure = "";
  } catch (error) {
    if (request !== latest) return;
    failure = error.message;
  }
  showState();
  if (!paused) timer = setTimeout(refresh, periodMs);
}

function stop() {
  clearTimeout(timer);
  latest = null;
}

form.addEventListener("input", ({ target }) => {
  const page = target.closest(".controls").querySelector("[type=number]");
  if (target !== page) page.value = 1;
  // Whoever asks for other rows is done with those that were selected.
  if (isHeld(target.closest("section").querySelector(".entries").parentNode)) {
    getSelection().removeAllRanges();
  }
  rememberControls();
  stop();
  timer = setTimeout(refresh, TYPING_MS);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  refresh();
});
pause.addEventListener("click", () => {
  paused = !paused;
  paused ? stop() : refresh();
  showState();
});
// A proxy that strips a prefix also serves the page without its last slash, which the links need.
if (!location.pathname.endsWith("/")) {
  const name = location.pathname.split("/").pop();
  history.replaceState(null, "", `./${name}/${location.search}`);
}
pause.hidden = false;
showState();
timer = setTimeout(refresh, periodMs);
