// The bearer token, kept in sessionStorage and so for this tab alone.

export const getToken = () => sessionStorage.getItem("token");
export const storeToken = (token) => sessionStorage.setItem("token", token);

// `kgdb serve` prints an address that ends in #token=TOKEN. A fragment is sent in no request or
// Referer header, and replaceState removes it from the address bar and from the tab's history.
export function storeTokenFromAddress() {
  const [, token] = location.hash.match(/^#token=(.+)/) ?? [];
  if (!token) return;
  storeToken(token);
  history.replaceState(null, "", location.pathname);
}
