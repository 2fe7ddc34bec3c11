// The bearer token. It stays in this tab's sessionStorage, and goes only to this server.

const KEY = "talent-sync.token";

/** Set once the server has refused, and until the next sign-in. @type {{title: string, detail: string} | null} */
export let refusal = null;

export const token = () => sessionStorage.getItem(KEY);

/** @param {string} pasted */
export function signIn(pasted) {
  // A terminal may have wrapped it, and it may come with its quotes or its scheme.
  const bare = pasted.replace(/^.*(bearer\s|#token=)/is, "").replace(/[\s"']/g, "");
  if (!/^[\w.=-]+$/.test(bare)) return signOut("That is not a token", "A token is three groups of letters and digits, joined by dots.");
  sessionStorage.setItem(KEY, bare);
  refusal = null;
}

export function signOut(title = "", detail = "") {
  sessionStorage.removeItem(KEY);
  refusal = { title, detail };
}

/** @param {number} status 401 or 403 @param {string} detail */
export function refuse(status, detail) {
  if (status === 403) signOut("No access", detail);
  else if (detail.includes("expired")) signOut("Your session has expired", "Sign in with a new token to go on where you were.");
  else if (detail.includes("Authorization")) signOut();
  else signOut("Cannot sign in", detail);
}

/** Takes the token of a link that ends in `#token=...` out of the address bar and the tab's history. */
export function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return;
  signIn(location.hash);
  history.replaceState(null, "", "#/");
}
