// Asks the question again at every change. The body's `data-state` says whether the answer on the
// page is "current", "stale" or that of a question before one that was "refused".

import { showExport } from "./exports.js";
import { changedBy, edited, form, markRefusal, readForm, settings, showPlaceholders, writeForm } from "./form.js";
import { compare, pin, pinned } from "./pin.js";
import { run, upload } from "./requests.js";

const PAUSE_IN_TYPING_MS = 350;
const $ = (selector) => document.querySelector(selector);
const [answer, progress, picker] = [$("#answer"), $("progress"), $("#file")];
// 5 MB, which the decision does not wait for.
const plotly = new Promise((loaded) => {
  document.head.append(Object.assign(document.createElement("script"), { src: "/static/plotly.js", onload: loaded }));
});
let running = new AbortController();
let current = null;
let timer, typedIn;

function say(text, { isBusy = false, done, total } = {}) {
  $("#state").textContent = text;
  $("#state").className = "";
  progress.hidden = !isBusy;
  if (total) progress.value = done / total;
  else progress.removeAttribute("value");
}

function warn(text) {
  say(text);
  $("#state").className = "bad";
}

function setState(state) {
  document.body.dataset.state = state;
  const isCurrent = state === "current";
  answer.setAttribute("aria-busy", state === "stale");
  for (const part of answer.children) part.inert = !isCurrent;
  for (const button of $("#actions").children) button.disabled = !isCurrent;
}

const outOfDate = () => (answer.children.length ? " The answer shown is out of date." : "");

function supersede(doing = "Solving") {
  clearTimeout(timer);
  running.abort();
  running = new AbortController();
  // What has the focus is about to be disabled, which would send the keyboard back to the top.
  if (document.activeElement.closest("#answer, #actions")) answer.focus({ preventScroll: true });
  setState("stale");
  say(`${doing}…${outOfDate()}`, { isBusy: true });
  return running.signal;
}

function refuse(refusal) {
  markRefusal(refusal);
  // A later stage may fail, and the decision still stands.
  if (document.body.dataset.state === "current") {
    return warn(`The plan stands, but the rest is missing: ${refusal.message}`);
  }
  setState("refused");
  say(refusal.message + outOfDate());
}

// Parts that a later stage leaves alone keep their focus, scroll and zoom.
function show(html) {
  const template = Object.assign(document.createElement("template"), { innerHTML: html });
  const before = [...answer.children];
  const parts = [...template.content.children].map((part) => {
    const kept = before.findIndex((old) => old.source === part.outerHTML);
    return kept < 0 ? Object.assign(part, { source: part.outerHTML }) : before.splice(kept, 1)[0];
  });
  for (const old of before) {
    old.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
    old.remove();
  }
  parts.forEach((part, index) => {
    if (answer.children[index] === part) return;
    const isNew = !part.isConnected;
    answer.insertBefore(part, answer.children[index] ?? null);
    if (isNew) plotly.then(() => part.isConnected && drawCharts(part));
  });
  setState("current");
  $("#brief").textContent = answer.querySelector(".decision h2")?.textContent ?? "";
  document.title = `${answer.querySelector("h1").textContent} · planner`;
}

// A `notice` stays in the status line, in place of the progress.
async function solve(notice) {
  const [question, signal] = [readForm(), supersede()];
  markRefusal();
  try {
    await run("page", question, signal, ({ doing, done, total, placeholders, figures, html }) => {
      const isCurrent = document.body.dataset.state === "current";
      if (doing) say(`${doing}…${isCurrent ? "" : outOfDate()}`, { isBusy: true, done, total });
      if (placeholders) showPlaceholders(placeholders);
      if (figures) current = { question, figures };
      if (html) {
        show(html);
        compare(current);
      }
      if (notice && document.body.dataset.state === "current") warn(notice);
    });
    if (!notice) say("Up to date.");
  } catch (error) {
    if (!signal.aborted) refuse(error);
  }
}

// Typing on in one field makes one entry of the history, not one for each pause.
function remember(field) {
  const address = `?${new URLSearchParams(readForm())}`.replace(/%(2F|2C|3A)/g, decodeURIComponent);
  if (address === location.search) return;
  history[field && field === typedIn ? "replaceState" : "pushState"](null, "", address);
  typedIn = field;
}

function ask(question) {
  writeForm(question);
  remember();
  solve();
}

// A point on one GPU type's line narrows the plan to that type, and leaves the chart as it is.
function follow({ gpu = null, ...changes }) {
  ask(changedBy({ ...changes, ...(gpu?.includes(",") ? { gpu, only: null } : { only: gpu }) }));
}

function openAddress() {
  typedIn = null;
  writeForm(location.search ? Object.fromEntries(new URLSearchParams(location.search)) : settings.start);
  if (!location.search) {
    typedIn = form;
    remember(form);
  }
  solve();
}

// A config.json goes first, since the other files of its checkpoint are stored beside it.
async function take(files, option = "") {
  files.sort((a, b) => (b.name === "config.json") - (a.name === "config.json"));
  const signal = supersede(`Reading ${files.map(({ name }) => name).join(", ")}`);
  const changes = { only: null };
  try {
    for (const file of files) Object.assign(changes, await upload(file, option, changes.model ?? readForm().model));
    if (!signal.aborted) ask(changedBy(changes));
  } catch (error) {
    if (!signal.aborted) solve(`Nothing was changed. ${error.message}`);
  }
}

function submit(field) {
  remember(field);
  solve();
}

form.addEventListener("input", ({ target }) => {
  if (target === picker) return;
  edited(target);
  supersede();
  const isTyped = target.type === "text";
  timer = setTimeout(() => submit(isTyped ? target : null), isTyped ? PAUSE_IN_TYPING_MS : 0);
});
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.target.type !== "text") return;
  event.preventDefault();
  submit(event.target);
  typedIn = null;
});
form.addEventListener("focusout", () => { if (document.body.dataset.state !== "stale") typedIn = null; });
addEventListener("popstate", openAddress);

document.addEventListener("click", (event) => {
  // A link to the answer must not become an entry of the history, which would solve again.
  if (event.target.closest('a[href="#answer"]')) {
    event.preventDefault();
    return answer.focus();
  }
  const { dataset } = event.target.closest("button") ?? { dataset: {} };
  if (dataset.changes) follow(JSON.parse(dataset.changes));
  if (dataset.export) showExport(event.target, current.question);
  if (dataset.upload) {
    picker.dataset.option = dataset.upload;
    picker.click();
  }
});
answer.addEventListener("pick", ({ detail }) => detail && follow(detail));

$("#pin").addEventListener("click", () => { pin(current); compare(current); });
$("#unpin").addEventListener("click", () => { pin(null); compare(current); $("#pin").focus(); });
$("#restore").addEventListener("click", () => ask(pinned().question));

picker.addEventListener("change", () => {
  if (picker.files.length) take([...picker.files], picker.dataset.option);
  picker.value = "";
});
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") take([...event.dataTransfer.files]);
  });
}

openAddress();
