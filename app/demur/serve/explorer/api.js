// A client of the public HTTP API. URLs are relative to the page, so that it works behind a path prefix.

/**
 * @typedef {number | string | boolean | null} Value
 * @typedef {Record<string, Value>} Row
 * @typedef {{name: string, kind: string, nullable: boolean, categories?: string[], min?: Value, max?: Value}} Column
 * @typedef {{name: string, version: string, task: string, target: string, classes: string[], columns: Column[],
 *   thresholds: object, guarantees: string[], example: Row}} Model
 */

export const HTTP_UNAUTHORIZED = 401;
export const HTTP_UNPROCESSABLE_CONTENT = 422;
/** Far above the latency of a sweep on a working server, and short enough that a user still waits for it. */
const REQUEST_TIMEOUT_MS = 10_000;

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status, or 0 if there was no response.
   * @param {{column: string | null, problem: string}[]} details
   */
  constructor(message, status = 0, details = []) {
    super(message);
    Object.assign(this, { status, details });
  }
}

export class ApiClient {
  apiKey = "";
  #abortController = new AbortController();

  /** Reject every request in flight with an `AbortError`. */
  abortRequests() {
    this.#abortController.abort();
    this.#abortController = new AbortController();
  }

  /** @returns {Promise<Model[]>} */
  async fetchModels() {
    return (await this.#sendRequest("models")).models;
  }

  /** @returns {Promise<{version: string, predictions: object[]}>} One prediction per row. */
  fetchPredictions(model, rows, include) {
    return this.#sendRequest(getPredictPath(model), serializePredictBody(rows, include));
  }

  /** Format the request of `fetchPredictions` as a shell command, with `$DEMUR_API_KEY` instead of the key. */
  formatCurlCommand(model, rows, include) {
    return [
      `curl ${quoteShellArgument(new URL(getPredictPath(model), document.baseURI).href)}`,
      ...(this.apiKey ? ['-H "Authorization: Bearer $DEMUR_API_KEY"'] : []),
      "-H 'Content-Type: application/json'",
      `-d ${quoteShellArgument(serializePredictBody(rows, include))}`,
    ].join(" \\\n  ");
  }

  async #sendRequest(path, body) {
    const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
    try {
      if (this.apiKey) headers.set("Authorization", `Bearer ${this.apiKey}`);
    } catch {
      throw new ApiError("The API key contains a character that is invalid in an HTTP header.", HTTP_UNAUTHORIZED);
    }
    const abortSignal = this.#abortController.signal;
    const timeoutController = new AbortController();
    const timer = setTimeout(() => timeoutController.abort(), REQUEST_TIMEOUT_MS);
    const signal = AbortSignal.any([abortSignal, timeoutController.signal]);
    const response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal }).catch(() => null);
    // A proxy's error page is not JSON.
    const payload = await response?.json().catch(() => null);
    clearTimeout(timer);
    abortSignal.throwIfAborted();
    if (signal.aborted) throw new ApiError(`The server did not respond within ${REQUEST_TIMEOUT_MS / 1000} seconds.`);
    if (!response) throw new ApiError("The server cannot be reached: check that it is running.");
    if (response.ok && payload) return payload;
    const message = payload?.error ?? `The server responded with status ${response.status}.`;
    throw new ApiError(message, response.status, payload?.details);
  }
}

const getPredictPath = (model) => `models/${encodeURIComponent(model.name)}/predict`;

/** What-if rows are not production traffic, so `monitor: false` excludes them from the prediction and drift metrics. */
function serializePredictBody(instances, include) {
  // A space after each comma lets the curl command wrap. The pattern cannot match inside a string, where JSON
  // escapes line breaks.
  return JSON.stringify({ instances, include, monitor: false }, null, 1).replace(
    /(,?)\n */g,
    (_, comma) => comma && ", ",
  );
}

/** A POSIX shell expands nothing inside single quotes, so only the quote itself needs escaping. */
const quoteShellArgument = (text) => `'${text.replaceAll("'", "'\\''")}'`;
