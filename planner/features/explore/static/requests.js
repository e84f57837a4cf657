// Calls to the server. A refusal is thrown with the server's message and the option at fault.

export class Refusal extends Error {
  constructor({ detail, option }) {
    super(detail);
    this.option = option;
  }
}

const LOST = { detail: "The server does not answer. Is planner explore still running?" };

async function post(path, body, signal) {
  const response = await fetch(path, { method: "POST", body, signal }).catch((error) => {
    throw signal?.aborted ? error : new Refusal(LOST);
  });
  if (!response.ok) throw new Refusal(await response.json().catch(() => LOST));
  return response;
}

// Runs a job, tells `told` each message, and returns its result. Aborting stops the solver.
export async function run(job, question, signal, told) {
  const response = await post(`/page/${job}`, JSON.stringify(question), signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    signal.throwIfAborted();
    if (done) throw new Refusal(LOST);
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const message of lines.map((line) => JSON.parse(line))) {
      if ("detail" in message) throw new Refusal(message);
      if ("end" in message) return message.end;
      told(message);
    }
  }
}

// Returns the options that ask about the file.
export async function upload(file, option, beside = "") {
  const response = await post(`/api/upload?${new URLSearchParams({ name: file.name, option, beside })}`, file);
  return (await response.json()).changes;
}
