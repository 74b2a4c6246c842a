// Requests to the node that served this page, with the token from the page's address.

const TOKEN = new URLSearchParams(location.search).get("token") ?? "";
const AUTHORIZATION = `Bearer ${TOKEN}`;
/** Milliseconds. Longer than an election, during which a request may wait. */
const PATIENCE = 15_000;

export class Refusal extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} [body]
   */
  constructor(status, body = "") {
    super(explain(status, body));
    this.status = status;
  }
}

function explain(status, body) {
  if (status === 0) return "The node does not answer.";
  if (status === 401) return "The node no longer takes this link. `mr-node dashboard` prints the current one.";
  try {
    return String(JSON.parse(body).error ?? body);
  } catch {
    return body || `The node answered with status ${status}.`;
  }
}

/**
 * @param {string} path
 * @param {"GET" | "POST"} [method]
 * @returns {Promise<any>} The answer's JSON.
 * @throws {Refusal}
 */
export async function request(path, method = "GET") {
  let response, body;
  try {
    const headers = { Authorization: AUTHORIZATION };
    response = await fetch(path, { method, headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE) });
    body = await response.text();
  } catch {
    throw new Refusal(0);
  }
  if (!response.ok) throw new Refusal(response.status, body);
  return body ? JSON.parse(body) : null;
}

/**
 * Posts a form with XMLHttpRequest, because `fetch` does not tell how much it has sent.
 *
 * @param {string} path
 * @param {FormData} form
 * @param {(sent: number, total: number) => void} onProgress
 * @param {AbortSignal} signal
 * @returns {Promise<any>}
 */
export function upload(path, form, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    xhr.open("POST", path);
    xhr.setRequestHeader("Authorization", AUTHORIZATION);
    xhr.upload.onprogress = ({ loaded, total }) => onProgress(loaded, total);
    xhr.onloadend = () => {
      if (xhr.status >= 200 && xhr.status < 300) resolve(xhr.responseText);
      else reject(new Refusal(xhr.status, xhr.responseText));
    };
    signal.addEventListener("abort", () => xhr.abort());
    xhr.send(form);
  }).then(JSON.parse);
}

/** @param {string} id */
export const jobPath = (id) => `/api/jobs/${encodeURIComponent(id)}`;

/** @param {string} id */
export const downloadLink = (id) => `${jobPath(id)}/download?token=${encodeURIComponent(TOKEN)}`;
