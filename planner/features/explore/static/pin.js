// A pinned plan, held against the current one. Each is its question and its figures.

const panel = document.querySelector("#pinned");
const KEY = "pinned";

export const pinned = () => JSON.parse(sessionStorage.getItem(KEY));

export function pin(answer) {
  sessionStorage.setItem(KEY, JSON.stringify(answer));
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function row(label, before, now, change = "") {
  const line = element("tr", element("th", label), ...[before, now, change].map((text) => element("td", text)));
  line.firstChild.scope = "row";
  line.classList.toggle("same", before === now);
  return line;
}

function percent(before, now) {
  const format = { style: "percent", signDisplay: "exceptZero" };
  return before && now && before !== now ? (now / before - 1).toLocaleString("en-US", format) : "";
}

export function compare(current) {
  const before = pinned();
  panel.hidden = !before || !current;
  if (panel.hidden) return;
  const options = [...new Set([before, current].flatMap(({ question }) => Object.keys(question)))];
  const asked = options
    .filter((name) => before.question[name] !== current.question[name])
    .map((name) => row(name.replaceAll("_", " "), before.question[name] ?? "default", current.question[name] ?? "default"));
  const [then, now] = [before, current].map(({ figures }) => new Map(figures.map(([label, ...rest]) => [label, rest])));
  const answered = [...new Set([...then.keys(), ...now.keys()])].map((label) => {
    const [[was = "", from], [is = "", to]] = [then.get(label) ?? [], now.get(label) ?? []];
    return row(label, was, is, percent(from, to));
  });
  const head = element("tr", element("td"), ...["pinned", "now", "change"].map((name) => element("th", name)));
  panel.firstElementChild.replaceChildren(
    asked.length
      ? element("table", element("thead", head), element("tbody", ...asked, ...answered))
      : element("p", "This plan is pinned. Change the question to see what that changes."),
  );
}
