// The admin API. The session's token is in this origin's storage and not in a cookie, which every
// port of the host would be sent.

const TOKEN = "trunkline.session";
const POLL_MS = 2000;

class Refused extends Error {
  /**
   * @param {number} status 0 if the gateway was not reached
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {{body?: string, bearer?: string, signal?: AbortSignal}} options
 * @returns {Promise<string>}
 */
export async function send(method, path, { body, bearer, signal } = {}) {
  const credential = bearer ?? localStorage.getItem(TOKEN);
  const headers = new Headers(body ? { "content-type": "application/json" } : {});
  if (credential) headers.set("authorization", `Bearer ${credential}`);
  const response = await fetch(`api/${path}`, { method, headers, body, signal, redirect: "error" }).catch(() => {
    signal?.throwIfAborted();
    throw new Refused(0, "The gateway does not answer.");
  });
  const text = await response.text();
  if (response.ok) return text;
  if (response.status === 401 && bearer === undefined) {
    localStorage.removeItem(TOKEN);
    dispatchEvent(new Event("signedout"));
  }
  const isOwn = response.headers.get("content-type") === "application/json";
  throw new Refused(response.status, isOwn ? JSON.parse(text).error : `The answer was HTTP ${response.status}.`);
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export async function get(path, signal) {
  return JSON.parse(await send("GET", path, { signal }));
}

/**
 * @param {string} path
 * @param {object} body
 * @param {AbortSignal} [signal]
 */
export async function post(path, body = {}, signal) {
  return JSON.parse(await send("POST", path, { body: JSON.stringify(body), signal }));
}

/**
 * Trades a link's code, or a key, for a session. The key itself is never stored.
 * @param {{code: string} | {key: string}} proof
 */
export async function signIn(proof) {
  const options = "key" in proof ? { bearer: proof.key } : { bearer: "", body: JSON.stringify(proof) };
  localStorage.setItem(TOKEN, JSON.parse(await send("POST", "session", options)).token);
}

export async function signOut() {
  await send("DELETE", "session").finally(() => localStorage.removeItem(TOKEN));
}

/** @returns {Promise<Session | null>} */
export async function currentSession() {
  if (!localStorage.getItem(TOKEN)) return null;
  return get("session").catch((/** @type {Refused} */ refused) => {
    if (refused.status !== 401 && refused.status !== 403) throw refused;
    localStorage.removeItem(TOKEN);
    return null;
  });
}

/**
 * Runs `refresh` now, and again and again while the page can be seen. The first failure is the
 * caller's; later ones are announced as a `trouble` event, which has no detail once they end.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} refresh
 */
export async function poll(signal, refresh) {
  await refresh();
  const again = async () => {
    if (signal.aborted) return;
    if (!document.hidden) {
      const detail = await refresh().then(() => null, messageOf);
      if (!signal.aborted) dispatchEvent(new CustomEvent("trouble", { detail }));
    }
    setTimeout(again, POLL_MS);
  };
  setTimeout(again, POLL_MS);
}

/** @param {unknown} error */
export function messageOf(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.charAt(0).toUpperCase() + message.slice(1);
}
