// The form holds the question: each option's text, by its name.

export const settings = JSON.parse(document.body.dataset.settings);
export const form = document.querySelector("#question");
const fields = new Map([...form.querySelectorAll("[name]")].map((field) => [field.name, field]));
const gpuRows = [...form.querySelectorAll(".gpu")];
// An option in a link that has no field stays until the next edit, for the server to refuse.
let unshown = {};

const split = (text) => text.split(",").map((part) => part.trim()).filter(Boolean);
const nameOf = (pair) => pair.split("=")[0].trim().toLowerCase();
const rivalsOf = (name) => settings.rivals.filter((pair) => pair.includes(name)).flat().filter((other) => other !== name);

// The pairs of "h100=2,h200=3", with those of `changed` in place of the same GPU's.
function merged(pairs, changed) {
  const byGpu = new Map([...split(pairs), ...changed].map((pair) => [nameOf(pair), pair]));
  return [...byGpu.values()].filter((pair) => !pair.endsWith("=")).join(",");
}

export function readForm() {
  const typed = [...fields].map(([name, field]) => [name, field.value.trim()]);
  return { ...Object.fromEntries(typed.filter(([, value]) => value)), ...unshown };
}

export function writeForm(question) {
  for (const [name, field] of fields) {
    const value = question[name] ?? "";
    if (field.options && ![...field.options].some((option) => option.value === value)) field.add(new Option(value));
    field.value = value;
  }
  unshown = Object.fromEntries(Object.entries(question).filter(([name]) => !fields.has(name)));
  showWhatIsSet();
}

export function changedBy(changes) {
  const question = readForm();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) {
      delete question[name];
      continue;
    }
    for (const rival of rivalsOf(name)) delete question[rival];
    question[name] = settings.byGpu.includes(name) ? merged(question[name] ?? "", split(value)) : value;
  }
  return question;
}

// Called when a field was edited. The list of GPUs is only another way to fill two of them.
export function edited(control) {
  unshown = {};
  // A pick is of one point. The next question compares all types again.
  for (const name of ["only", ...(control.value.trim() ? rivalsOf(control.name) : [])]) fields.get(name).value = "";
  const row = control.closest(".gpu");
  if (row) pickedFromList(row.dataset.gpu, control);
  showWhatIsSet(control);
}

function pickedFromList(name, control) {
  const [gpus, prices] = [fields.get("gpu"), fields.get("price")];
  let picked = split(gpus.value);
  if (control.type === "text") {
    // A comma would start another pair, so here it can only be a decimal comma.
    const price = control.value.trim().replace(/^(\d+),(\d\d?)$/, "$1.$2");
    prices.value = merged(prices.value, [`${name}=${price}`]);
  } else if (control.checked) {
    picked.push(name);
  } else {
    picked = picked.filter((other) => other.toLowerCase() !== name);
    if (picked.length) prices.value = merged(prices.value, [`${name}=`]);
  }
  // A price for a type that is not among the GPUs would be refused.
  const priced = picked.length ? split(prices.value).map(nameOf) : [];
  gpus.value = [...new Set([...picked, ...priced])].join(",");
}

function showWhatIsSet(beingEdited) {
  const picked = split(fields.get("gpu").value.toLowerCase());
  const prices = new Map(split(fields.get("price").value).map((pair) => [nameOf(pair), pair.split("=")[1]]));
  for (const row of gpuRows) {
    const [tick, price] = row.querySelectorAll("input");
    tick.checked = picked.includes(row.dataset.gpu);
    if (price !== beingEdited) price.value = prices.get(row.dataset.gpu) ?? "";
  }
  const scale = fields.get("scale");
  scale.closest(".field").hidden = !(scale.value || fields.get("trace").value || fields.get("trace").placeholder || beingEdited === scale);
  for (const label of form.querySelectorAll(".set")) {
    const set = [...label.closest("details").querySelectorAll("[name]")].filter((field) => field.value.trim());
    label.textContent = set.map((field) => field.name.replaceAll("_", " ")).join(", ");
  }
}

// An empty field shows what it stands for: its default, unless a scenario or a log gives a value.
export function showPlaceholders(given) {
  for (const [name, field] of fields) {
    const [holder, key] = field.options ? [field.options[0], "text"] : [field, "placeholder"];
    field.dataset.usual ??= holder[key];
    holder[key] = given[name] ?? field.dataset.usual;
  }
  showWhatIsSet(document.activeElement);
}

// Marks the field that a refusal is about. With no refusal, clears every mark.
export function markRefusal(refusal) {
  for (const [name, field] of fields) {
    if (field.type === "hidden") continue;
    const isAtFault = name === refusal?.option;
    field.setAttribute("aria-invalid", isAtFault);
    form.querySelector(`#refusal-${name}`).textContent = isAtFault ? refusal.message : "";
    if (isAtFault) field.closest("details")?.setAttribute("open", "");
  }
}
