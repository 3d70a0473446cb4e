// Activating, deactivating, rebalancing and killing a job.

/** @import { Child, Rights, Status } from "./types.js" */
/** @import { JobName } from "./api.js" */
import { explain, pathOf, post } from "./api.js";
import { html, show } from "./dom.js";
import { hasEnded } from "./parts.js";

/**
 * @param {string} title
 * @param {Child} content
 * @param {HTMLButtonElement} confirm
 * @param {() => void} onConfirm
 */
function ask(title, content, confirm, onConfirm) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    dialog.close();
    onConfirm();
  };
  const cancel = html("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const dialog = html("dialog", { "aria-label": title, onclose: () => dialog.remove() },
    html("form", { onsubmit }, html("h2", {}, title), content, html("div", { class: "controls" }, cancel, confirm)));
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
}

/**
 * @param {string} name
 * @param {number} present
 */
function counter(name, present) {
  const input = html("input", { type: "number", min: 1, max: 10_000, value: present || "" });
  const changed = () => (input.value === "" || input.valueAsNumber === present ? undefined : input.valueAsNumber);
  return { name, changed, root: html("label", {}, html("span", {}, name), input) };
}

export class Actions {
  root = html("div", { class: "choices" });
  outcome = html("div", { role: "status" });
  #job;
  #rights;

  /**
   * @param {JobName} job
   * @param {Rights} rights
   */
  constructor(job, rights) {
    this.#job = job;
    this.#rights = rights;
  }

  /** @param {Status} status */
  show(status) {
    const [label, part, done] = status.state === "inactive" ? ["Activate", "/activate", "Activated."] : ["Deactivate", "/deactivate", "Deactivated."];
    const isTopology = Object.keys(status.components).length > 0;
    show(this.root, !this.#rights.read_only && !hasEnded(status) && [
      isTopology && html("button", { onclick: () => void this.#carryOut(pathOf(this.#job, part), "Asking…", done) }, label),
      html("button", { onclick: () => this.#rebalance(status, isTopology) }, "Rebalance…"),
      html("button", { class: "danger", onclick: () => this.#kill() }, "Kill…"),
    ]);
  }

  /**
   * @param {Status} status
   * @param {boolean} isTopology
   */
  #rebalance(status, isTopology) {
    const running = status.containers.filter(({ role, state }) => role === "worker" && state === "running");
    const workers = counter(isTopology ? "Workers" : "Tasks", running.length);
    const tasks = Object.entries(status.components).map(([name, component]) => counter(name, component.tasks));
    const fields = html("div", { class: "fields" }, workers.root, isTopology && html("h4", {}, "Tasks"), tasks.map(({ root }) => root));
    ask(`Rebalance ${status.name}`, fields, html("button", { class: "primary" }, "Rebalance"), () => {
      const parallelism = Object.fromEntries(tasks.filter((it) => it.changed()).map((it) => [it.name, it.changed()]));
      if (!workers.changed() && Object.keys(parallelism).length === 0) return;
      void this.#carryOut(pathOf(this.#job, "/rebalance"), "Rebalancing…", "Rebalanced.", { workers: workers.changed(), parallelism });
    });
  }

  #kill() {
    const [wait, purge] = [html("input", { value: "30s", required: true }), html("input", { type: "checkbox" })];
    const fields = html("div", { class: "fields" },
      html("label", {}, html("span", {}, "Drain for at most"), wait), html("label", {}, html("span", {}, "Delete its state too"), purge));
    ask(`Kill ${this.#job.name}`, fields, html("button", { class: "primary danger" }, "Kill"), () => {
      void this.#carryOut(pathOf(this.#job, "/kill", { wait: wait.value, purge: String(purge.checked) }), "Draining…", "It has ended.");
    });
  }

  /**
   * @param {string} path
   * @param {string} meanwhile
   * @param {string} done
   * @param {object} [body]
   */
  async #carryOut(path, meanwhile, done, body) {
    /** @type {(text: string, mood: string) => void} */
    const say = (text, mood) => show(this.outcome, html("p", { class: `notice ${mood}` }, text));
    say(meanwhile, "");
    await post(path, body).then(() => say(done, "good"), (error) => say(explain(error), "bad"));
  }
}
