// Requests to the API, with the token of this tab.

/** @typedef {{ tenant: string, name: string }} JobName */

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const session = {
  token: () => sessionStorage.getItem("token"),
  /** @param {string} token */
  begin: (token) => sessionStorage.setItem("token", token.trim()),
  end: () => sessionStorage.removeItem("token"),
};

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options) {
  const headers = { authorization: `Bearer ${encodeURIComponent(session.token() ?? "")}` };
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (response.ok) return response;
  const failure = await response.json().catch(() => ({ errorMessage: response.statusText }));
  throw new Refusal(response.status, failure.errorMessage);
}

/**
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<any>}
 */
export async function get(path, signal) {
  return (await request(path, { signal })).json();
}

/**
 * @param {string} path
 * @param {object} [body]
 */
export async function post(path, body) {
  await request(path, { method: "POST", body: JSON.stringify(body) });
}

/**
 * Yields the whole lines that have arrived, unparsed, since a reader may want only the last.
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<string[]>}
 */
export async function* lines(path, signal) {
  const { body } = await request(path, { signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
    const whole = (rest + piece.value).split("\n");
    rest = whole.pop() ?? "";
    yield whole;
  }
}

/**
 * @param {JobName} job
 * @param {string} part
 * @param {Record<string, string>} query
 */
export function pathOf(job, part = "", query = {}) {
  return `jobs/${encodeURIComponent(job.name)}${part}?${new URLSearchParams({ tenant: job.tenant, ...query })}`;
}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Refusal) return error.message;
  return error instanceof TypeError ? `The server does not answer (${error.message}).` : String(error);
}
