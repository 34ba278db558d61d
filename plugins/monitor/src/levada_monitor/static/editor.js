// Sends the job's form without leaving the page, so that scrolling and focus stay.

const form = document.getElementById("editor");
const discard = document.getElementById("discard");
const storage = keeper(form.dataset.key);
let queue = Promise.resolve();
let released = Promise.resolve();

const byId = (id) => document.getElementById(id);
const stateOf = (input) => (input.type === "checkbox" ? input.checked : input.value);
const renumbers = (action) => action.startsWith("remove ");
const inputsOf = (root) => [...root.querySelectorAll("input[id], select[id], textarea[id]")];
const statesOf = (inputs) => Object.fromEntries(inputs.map((input) => [input.id, stateOf(input)]));
const opened = () => [...form.querySelectorAll("details[open]")].map((details) => details.id);

function keep() {
  discard.hidden = false;
  storage.keep({ draft: form.elements.draft.value, states: statesOf(inputsOf(form)), open: opened() });
}

// Shows the server's form, but with these states in its inputs.
function show(fresh, states, open) {
  fresh.querySelectorAll("noscript").forEach((each) => each.remove());
  const wanted = { ...statesOf(inputsOf(fresh)), ...states };
  patch(form, fresh);
  for (const input of inputsOf(form)) {
    if (input.type === "checkbox") input.checked = wanted[input.id];
    else if (input.value !== wanted[input.id]) input.value = input.type === "file" ? "" : wanted[input.id];
  }
  for (const id of open) byId(id)?.setAttribute("open", "");
}

async function post(body) {
  body.set("scripted", "");
  const reply = await fetch(form.getAttribute("action"), { method: "POST", body });
  if (reply.headers.get("content-type") === "application/json") {
    const { here, onward } = await reply.json();
    storage.forget(here);
    location.assign(onward);
    return new Promise(() => {}); // Nothing more is sent from a page that is being left.
  }
  const text = await reply.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  const fresh = page.getElementById("editor");
  if (!fresh) throw new Error(page.querySelector(".alert")?.textContent ?? text);
  return { fresh, ok: reply.ok };
}

async function send(action, then, unlock) {
  const sent = statesOf(inputsOf(form));
  const body = new FormData(form);
  body.set("action", action);
  const { fresh, ok } = await post(body);
  await released;

  // What was typed while the server worked is kept, and so is what waits for its own button.
  const waits = ({ dataset }) => dataset.until && !(ok && [action, "any"].includes(dataset.until));
  const typed = inputsOf(form).filter((input) => stateOf(input) !== sent[input.id] || waits(input));
  const focused = document.activeElement.id;
  const hadMistakes = form.querySelector("[role=alert]");
  show(fresh, statesOf(typed), opened());
  keep();
  unlock();
  const alert = form.querySelector("[role=alert]");
  if (alert && (action || !hadMistakes)) {
    const mistake = byId(alert.id.replace(/-error$/, "")) ?? alert;
    mistake.focus({ preventScroll: true });
    alert.scrollIntoView({ block: "center" });
  } else if (!form.contains(document.activeElement)) {
    (byId(focused) ?? byId(then) ?? byId("steps.0")).focus({ preventScroll: true });
  }
}

async function restore() {
  const kept = await storage.kept();
  if (!kept) return;
  const body = new FormData();
  body.set("draft", kept.draft);
  show((await post(body)).fresh, kept.states, kept.open);
  discard.hidden = false;
}

// While the form is locked, a click or a key would reach a control that is about to move.
function enqueue(work, locks) {
  if (locks) form.parentElement.inert = true;
  queue = queue.then(async () => {
    const notice = byId("offline");
    form.setAttribute("aria-busy", "true");
    try {
      await work(() => locks && (form.parentElement.inert = false));
      notice.hidden = true;
    } catch (error) {
      if (!(error instanceof TypeError)) notice.textContent = error.message;
      notice.hidden = false;
    }
    if (locks) form.parentElement.inert = false;
    form.removeAttribute("aria-busy");
  });
}

function press(action, then) {
  enqueue((unlock) => send(action, then, unlock), renumbers(action));
}

form.addEventListener("pointerdown", ({ target }) => {
  // A click that leaves an input may reshape the form. What it presses must not move meanwhile.
  if (!target.closest("button, summary, .tick")) return;
  released = new Promise((resolve) => {
    for (const end of ["pointerup", "pointercancel", "contextmenu"]) {
      addEventListener(end, () => setTimeout(resolve), { once: true });
    }
  });
});
form.addEventListener("click", (event) => {
  // A double click's second half may land on a button that has only just come there.
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  // Enter in an input that has a button of its own presses that.
  const own = event.submitter?.id === "refresh" && document.activeElement.dataset.until;
  press(own || (event.submitter?.value ?? ""), event.submitter?.dataset.then);
});
form.addEventListener("input", keep);
form.addEventListener("change", ({ target }) => {
  // A path's scheme decides which storage's options are offered, and each ${name} gets a control.
  const isRemote = target.name.endsWith(".path") && target.value.includes("://");
  if (target.matches("[data-reshapes]") || isRemote || target.value.includes("${")) press("");
});
discard.addEventListener("click", (event) => {
  event.preventDefault();
  storage.forget();
  location.reload();
});
// A page that was left by saving takes no more input.
addEventListener("pageshow", (event) => event.persisted && location.reload());
if (history.state) enqueue(restore, true);
