// Keeps a page up to date by fetching it again. Every page also works without this.

const REJECTS_A_PAGE = 100;
const WHY_STALE = {
  403: "The monitor has been started anew: open the address that it printed.",
  404: "What it shows no longer exists.",
};
// The browser's own, which the server knows nothing of.
const KEPT_ATTRIBUTES = ["aria-busy", "open"];

// Null, and a notice, if there is none.
async function pageAt(address) {
  const notice = document.getElementById("offline");
  let status;
  try {
    const reply = await fetch(address, { signal: AbortSignal.timeout(20_000) });
    status = reply.status;
    const text = await reply.text();
    notice.hidden = reply.ok;
    if (reply.ok) return new DOMParser().parseFromString(text, "text/html");
  } catch {
    notice.hidden = false;
  }
  notice.textContent = `This page is out of date. ${WHY_STALE[status] ?? "The monitor is not answering."}`;
  return null;
}

// Changes only what differs, so that focus, selection and typed text stay.
function patch(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  if (node.isEqualNode(wanted)) return;
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !KEPT_ATTRIBUTES.includes(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const keyOf = (child) => `${child.nodeName} ${child.id ?? ""}`;
  const ids = new Set([...wanted.children].map((child) => child.id));
  let next = node.firstChild;
  for (const child of [...wanted.childNodes]) {
    let match = next;
    while (child.id && match && keyOf(match) !== keyOf(child)) match = match.nextSibling;
    if (!match || keyOf(match) !== keyOf(child)) {
      node.insertBefore(child, next);
      continue;
    }
    while (next !== match && !(next.id && ids.has(next.id))) next = removed(next);
    if (next === match) next = match.nextSibling;
    else node.insertBefore(match, next); // It has overtaken one that stays.
    patch(match, child);
  }
  while (next) next = removed(next);
}

function removed(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}

async function follow() {
  const main = document.querySelector("main");
  // A page that has come without its slow parts asks for them at once, but only the first time.
  for (let least = 0; main.hasAttribute("data-live"); least = 1) {
    await new Promise((resolve) => {
      setTimeout(resolve, 1000 * Math.max(main.dataset.live, least));
      document.onvisibilitychange = resolve;
    });
    if (document.hidden) continue;
    const page = await pageAt(location.href);
    if (!page) continue;
    const focused = document.activeElement;
    patch(main, page.querySelector("main"));
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
    document.title = page.title;
  }
}

// The server looks through many rejects a stretch at a time.
async function searchOn() {
  const rows = document.querySelector("#rejects tbody");
  const isFirstPage = !address.searchParams.has("row");
  let link;
  while ((link = document.querySelector("[data-unfinished]")) && rows.rows.length < REJECTS_A_PAGE) {
    link.hidden = true;
    const page = await pageAt(link.href);
    if (!page) {
      link.hidden = false;
      return;
    }
    rows.append(...page.querySelectorAll("#rejects tbody tr"));
    for (const id of ["progress", "onward"]) {
      document.getElementById(id).replaceChildren(...page.getElementById(id).childNodes);
    }
    const end = document.querySelector("#onward span");
    if (end && isFirstPage && !rows.rows.length) end.textContent = "No rejects match.";
  }
  if (link) {
    // The page has filled up before the search ended.
    document.getElementById("onward").append(Object.assign(link, { textContent: "Next" }));
    document.getElementById("progress").replaceChildren();
  }
}

// A second click must not start a second run.
document.addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.method !== "post") return;
  if (event.target.hasAttribute("aria-busy")) event.preventDefault();
  event.target.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => document.querySelector("[aria-busy]")?.removeAttribute("aria-busy"));

const address = new URL(location);
if (address.searchParams.has("token")) {
  // From now on the cookie lets this browser in, and it holds only under the root.
  const { root } = document.body.dataset;
  if (!address.pathname.startsWith(root)) address.pathname = root + address.pathname;
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
follow();
searchOn();
