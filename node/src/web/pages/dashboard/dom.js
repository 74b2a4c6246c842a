// Describes elements, and brings the page in line with a description by changing only what differs. That keeps focus,
// selection and scroll through a refresh. A string always becomes a text node, so nothing here can parse markup.

/**
 * @typedef {Record<string, any>} Props Attributes, `on…` handlers, `style` as an object, and `key` in a list.
 * @typedef {{tag: string, props: Props, children: Content[]}} View
 * @typedef {View | string | number | false | null | undefined | Content[]} Content
 */

const SVG = "http://www.w3.org/2000/svg";
/** The user changes these too, so they are compared with the element and not with the last description. */
const LIVE = ["value", "checked"];

/** @type {WeakMap<Node, {identity: string, props: Props}>} */
const drawn = new WeakMap();

/**
 * @param {string} tag
 * @param {Props} [props]
 * @param {...Content} children
 * @returns {View}
 */
export function h(tag, props = {}, ...children) {
  return { tag, props, children };
}

/**
 * @param {Element} parent
 * @param {Content[]} content
 */
export function render(parent, content) {
  // A child that is left out still takes up its index, so that its siblings keep their identity.
  const wanted = content.flat(Infinity).flatMap((view, index) => {
    if (view === false || view == null) return [];
    const identity = view.props?.key === undefined ? `${view.tag}#${index}` : `${view.tag}=${view.props.key}`;
    return [{ view, identity }];
  });
  const identities = new Set(wanted.map(({ identity }) => identity));
  const spare = new Map();
  for (const node of [...parent.childNodes]) {
    const identity = drawn.get(node)?.identity;
    if (identities.delete(identity)) spare.set(identity, node);
    else node.remove();
  }

  let next = parent.firstChild;
  for (const { view, identity } of wanted) {
    const node = spare.get(identity) ?? create(parent, view);
    spare.delete(identity);
    if (view.tag) update(node, drawn.get(node)?.props ?? {}, view);
    else if (node.data !== String(view)) node.data = String(view);
    drawn.set(node, { identity, props: view.props });
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  return tag === "svg" || parent.namespaceURI === SVG
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag);
}

function update(element, old, { props, children }) {
  for (const name of Object.keys({ ...old, ...props })) {
    const value = props[name];
    if (value === old[name] || name === "key" || LIVE.includes(name)) continue;
    if (name.startsWith("on")) element[name] = value ?? null;
    else if (name === "style") restyle(element, old.style ?? {}, value ?? {});
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  render(element, children);
  // After the children, since a select takes only the value of an option that it has.
  for (const name of LIVE) if (name in props && element[name] !== props[name]) element[name] = props[name];
}

// The content security policy forbids the `style` attribute, but not this.
function restyle(element, old, style) {
  for (const name of Object.keys({ ...old, ...style })) {
    if (style[name] !== old[name]) element.style[name] = style[name] ?? "";
  }
}
