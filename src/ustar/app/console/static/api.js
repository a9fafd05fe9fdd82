// The public API. The key stays in this tab's session storage.

import { ask, el, field, note } from "./dom.js";

const KEY = "ustar.key";
let asking;

export const hasKey = () => Boolean(sessionStorage.getItem(KEY));

export function askForKey(reason) {
  if (asking) return asking;
  const input = el("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]+" });
  asking = ask("This server needs an API key", "Use this key", reason && note(reason), field("Key", input));
  return asking.then((agreed) => {
    asking = null;
    if (agreed) sessionStorage.setItem(KEY, input.value.trim());
    document.querySelector("#key").hidden = false;
    return agreed;
  });
}

let hasDeclined = false;

async function send(method, path, body) {
  const key = sessionStorage.getItem(KEY);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const content = typeof body === "object" ? JSON.stringify(body) : body;
  const response = await fetch(`v1/${path}`, { method, headers, body: content }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  const details = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  if (response.status === 401 && !hasDeclined) {
    hasDeclined = !(await askForKey(key ? details.detail : "`ustar keys create NAME` makes one."));
    if (!hasDeclined) return send(method, path, body);
  }
  throw Object.assign(new Error(details.detail), { status: response.status, faults: details.errors });
}

export const get = async (path) => (await send("GET", path)).json();
export const post = async (path, body) => (await send("POST", path, body)).json();
export const put = async (path, body) => (await send("PUT", path, body)).json();

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function download(path) {
  const response = await send("GET", path);
  save(await response.blob(), decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]));
}

/** The first `pages` pages of a list. */
export async function list(path, pages) {
  const found = { items: [], next: null };
  do {
    const page = await get(found.next ? `${path}?cursor=${encodeURIComponent(found.next)}` : path);
    found.items.push(...page.items);
    found.next = page.next;
  } while (found.next && --pages);
  return found;
}
