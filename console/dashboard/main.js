// Logs in, shows the page that the address names, and keeps it fresh while it is visible.

/** @import { Page, Rights, Visit } from "./types.js" */
import { Refusal, explain, get, session } from "./api.js";
import { clusterPage } from "./cluster.js";
import { html, show } from "./dom.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { tenantsPage } from "./tenants.js";

const RETRY_MS = 2000;

const find = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, trouble, who, leave] = ["main", "#trouble", "#who", "#leave"].map(find);
let visit = new AbortController();

/** @param {Visit} context */
function pageOfAddress(context) {
  const [, section = "jobs", ...rest] = location.hash.split("/");
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  if (section === "cluster") return clusterPage(context);
  if (section === "tenants") return tenantsPage(context);
  const name = rest.pop();
  return name && rest.length > 0 ? jobPage({ tenant: rest.join("/"), name }, context) : jobsPage(context);
}

/** @param {AbortSignal} signal */
async function open(signal) {
  /** @type {Rights} */
  const rights = await get("whoami", signal);
  show(who, `${rights.tenant ?? "all tenants"}${rights.read_only ? ", read-only" : ""}`);
  const page = pageOfAddress({ rights, signal });
  document.title = `${page.title} · Squall`;
  main.replaceChildren(page.root);
  scrollTo(0, 0);
  return page;
}

/** @param {string} reason */
function askForToken(reason = "") {
  visit.abort();
  session.end();
  leave.hidden = true;
  show(who);
  show(trouble, reason);
  const input = html("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    session.begin(input.value);
    void navigate();
  };
  main.replaceChildren(html("form", { class: "card login", onsubmit },
    html("h1", {}, "Log in"),
    html("p", {}, "Run ", html("code", {}, "squall ui"), ", or paste a token from ",
      html("code", {}, "squall token create --for http"), "."),
    html("label", {}, "Token", input),
    html("button", { class: "primary" }, "Log in")));
  input.focus();
}

async function navigate() {
  if (location.hash.startsWith("#token=")) {
    session.begin(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/jobs");
  }
  if (!session.token()) return askForToken();
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  leave.hidden = false;
  main.focus({ preventScroll: true });
  /** @type {Page | undefined} */
  let page;
  while (!signal.aborted) {
    try {
      page ??= await open(signal);
      await page.refresh();
      show(trouble);
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Refusal && error.status === 401) return askForToken(error.message);
      show(trouble, explain(error));
    }
    await new Promise((resolve) => setTimeout(resolve, page?.period ?? RETRY_MS));
    // A hidden tab gets no frames, and so asks for nothing.
    await new Promise(requestAnimationFrame);
  }
}

const theme = /** @type {HTMLSelectElement} */ (find("#theme"));
theme.value = document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "system";
theme.addEventListener("change", () => {
  document.documentElement.dataset.theme = theme.value;
  localStorage.setItem("theme", theme.value);
});
leave.addEventListener("click", () => askForToken());
addEventListener("hashchange", navigate);
void navigate();
