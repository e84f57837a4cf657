// The current question as a command, a scenario, a launch or a saved report.

import { run } from "./requests.js";

const dialog = document.querySelector("dialog");
const [title, state, text, copy, download] = ["h2", "#export-state", "pre", "#copy", "#download"].map((name) => dialog.querySelector(name));
let running, content, fileName;

function save() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export async function showExport(button, question) {
  const { export: job, file } = button.dataset;
  running = new AbortController();
  fileName = file;
  title.textContent = button.textContent;
  state.textContent = "Solving…";
  state.className = "";
  text.hidden = copy.hidden = download.hidden = true;
  dialog.showModal();
  const { signal } = running;
  try {
    content = await run(job, question, signal, ({ done, total }) => {
      if (total) state.textContent = `Solving… ${done} of ${total}`;
    });
  } catch (error) {
    if (signal.aborted) return;
    state.textContent = error.message;
    state.className = "bad";
    return;
  }
  download.hidden = false;
  if (job === "report") {
    state.textContent = `Downloaded as ${fileName}.`;
    return save();
  }
  const hasUpload = Object.values(question).some((value) => value.startsWith("upload:"));
  state.textContent = hasUpload ? "Use it in the folder that holds the files that you dropped in." : "";
  text.textContent = content;
  text.hidden = copy.hidden = false;
}

copy.addEventListener("click", async () => {
  state.textContent = await navigator.clipboard.writeText(content).then(
    () => "Copied.",
    () => "The browser would not copy it. Select the text.",
  );
});
download.addEventListener("click", save);
dialog.querySelector("#close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => running.abort());
