// What this device tells the node about itself.

// The first match wins, since most browsers also claim to be the ones after them.
const BROWSERS = { Edge: /Edg/, Opera: /OPR/, Firefox: /Firefox|FxiOS/, Chrome: /Chrom|CriOS/, Safari: /Safari/ };
const SYSTEMS = {
  Android: /Android/,
  iPhone: /iPhone/,
  iPad: /iPad/,
  ChromeOS: /CrOS/,
  Windows: /Windows/,
  macOS: /Macintosh/,
  Linux: /Linux/,
};

/** @param {Record<string, RegExp>} names */
function match(names) {
  return Object.keys(names).find((name) => names[name].test(navigator.userAgent));
}

function deviceName() {
  const browser = match(BROWSERS) ?? "A browser";
  // An iPad says that it is a Mac.
  const system = match(SYSTEMS) === "macOS" && navigator.maxTouchPoints > 1 ? "iPad" : match(SYSTEMS);
  return system ? `${browser} on ${system}` : browser;
}

/** Where to ask for work. The page's own link may give a `name` and a number of `slots`. */
export function workUrl() {
  const given = new URLSearchParams(location.search);
  const slots = Number.parseInt(given.get("slots"), 10);
  const url = new URL("/work", location.href.replace(/^http/, "ws"));
  url.search = new URLSearchParams({
    token: given.get("token") ?? "",
    name: given.get("name") || deviceName(),
    slots: slots > 0 ? slots : navigator.hardwareConcurrency || 2,
  });
  return url;
}
