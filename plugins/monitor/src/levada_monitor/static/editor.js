// Sends the job's form without leaving the page, so that scrolling and focus stay.

const form = document.getElementById("editor");
let queue = Promise.resolve();

const stateOf = (input) => (input.type === "checkbox" ? input.checked : input.value);
const renumbers = (action) => action.startsWith("remove ");
const inputs = () => [...form.querySelectorAll("input[id], select[id], textarea[id]")];

async function send(action) {
  const sent = new Map(inputs().map((input) => [input, stateOf(input)]));
  const body = new FormData(form);
  body.set("action", action);
  const reply = await fetch(form.getAttribute("action"), { method: "POST", body });
  if (reply.redirected) {
    location.assign(reply.url);
    return new Promise(() => {}); // Nothing more is sent from a page that is being left.
  }
  const text = await reply.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  const fresh = page.getElementById("editor");
  if (!fresh) throw new Error(page.querySelector(".alert")?.textContent ?? text);
  fresh.querySelectorAll("noscript").forEach((each) => each.remove());

  // What was typed while the server worked is kept, and so is a command that it refused.
  const typed = inputs().filter((i) => stateOf(i) !== sent.get(i) || (i.id === "curl" && !reply.ok));
  const opened = [...form.querySelectorAll("details[open]")];
  const focused = document.activeElement.id;
  form.replaceChildren(...fresh.childNodes);
  if (renumbers(action)) form.inert = false;
  const same = (old) => document.getElementById(old.id) ?? {};
  for (const old of typed) Object.assign(same(old), { value: old.value, checked: old.checked });
  for (const old of opened) same(old).open = true;
  const afterRemoval = action.startsWith("remove ") ? action.slice(7).replace(/\.\d+$/, "") : "";
  document.getElementById(focused || afterRemoval || "steps.0")?.focus({ preventScroll: true });
  form.querySelector("[role=alert]")?.scrollIntoView({ block: "nearest" });
}

function enqueue(action) {
  // Until it is done, a click or a key would reach the endpoint that moves up.
  if (renumbers(action)) form.inert = true;
  queue = queue.then(async () => {
    const notice = document.getElementById("offline");
    form.setAttribute("aria-busy", "true");
    try {
      await send(action);
      notice.hidden = true;
    } catch (error) {
      if (!(error instanceof TypeError)) notice.textContent = error.message;
      notice.hidden = false;
      if (renumbers(action)) form.inert = false;
    }
    form.removeAttribute("aria-busy");
  });
}

form.addEventListener("click", (event) => {
  // A double click's second half may land on a button that has only just come there.
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  enqueue(event.submitter?.value ?? "");
});
form.addEventListener("change", ({ target }) => {
  // A path's scheme decides which storage's options are offered.
  const isRemote = target.name.endsWith(".path") && target.value.includes("://");
  if (target.matches("[data-reshapes]") || isRemote) enqueue("");
});
