// The page's state in the URL's fragment, which a browser sends to no server and in no Referer header.

/** Safari throws after 100 history updates in 30 seconds. */
const MIN_REPLACE_INTERVAL_MS = 350;

/** @typedef {{model?: string, sweep?: string, row?: string}} UrlState Names of a model and a column, and JSON. */

let pendingFragment = null;
let throttleTimer = null;

const formatFragment = (state) => `#${new URLSearchParams(state)}`;

/** @returns {UrlState} */
export const readUrlState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Update the current history entry, at once or at the end of the throttle interval. */
export function replaceUrlState(state) {
  pendingFragment = formatFragment(state);
  if (throttleTimer !== null) return;
  flushUrlState();
  throttleTimer = setTimeout(() => {
    throttleTimer = null;
    flushUrlState();
  }, MIN_REPLACE_INTERVAL_MS);
}

/** Add a history entry, so that Back restores the previous state. */
export function pushUrlState(state) {
  flushUrlState();
  history.pushState(null, "", formatFragment(state));
}

/** Write the state that `replaceUrlState` has delayed, if any. */
export function flushUrlState() {
  if (pendingFragment !== null) history.replaceState(null, "", pendingFragment);
  pendingFragment = null;
}

/** Call `listener` after Back, Forward, or an edit of the fragment. */
export function addNavigationListener(listener) {
  addEventListener("popstate", () => {
    // A delayed state belongs to the entry that the user has left.
    pendingFragment = null;
    listener();
  });
}
