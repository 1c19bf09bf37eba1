// Makes the page like a newer copy of itself by changing only what differs, so that focus, scroll
// positions, open details and typed text stay as they are.

const CONTROLS = "button, .button";

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-still") || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

export function morphChildren(old, fresh) {
  const [had, wanted] = [keyed(old), keyed(fresh)];
  const outstaying = new Set();
  for (const [key, node] of had) {
    if (wanted.has(key)) continue;
    if (node.nodeName === "TR" && isInUse(node)) outstaying.add(markAsOld(node));
    else node.remove();
  }
  // An element that is moved loses its focus and its scroll position, so text moves around
  // elements, and elements around the one in focus.
  const focused = [...had.values()].find((node) => node.contains(document.activeElement));
  const elementFrom = (node) => (node instanceof Element ? node : node?.nextElementSibling);
  let next = old.firstChild;
  for (const [key, model] of wanted) {
    const node = had.get(key) ?? model;
    if (node !== model) morph(node, model);
    while (node !== model && node instanceof Element && outstaying.has(elementFrom(next))) {
      next = elementFrom(next).nextSibling;
    }
    if ([next, elementFrom(next), focused].includes(node)) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

// A child is matched by its id or key, or else by its place among those with the same tag.
function keyed(parent) {
  const seen = {};
  return new Map([...parent.childNodes].map((node) => {
    const name = node.getAttribute?.("id") ?? node.dataset?.key;
    const kind = name ? `#${name}` : node.nodeName;
    seen[kind] = (seen[kind] ?? 0) + 1;
    return [`${kind} ${seen[kind]}`, node];
  }));
}

// A row in use stays after it has left the list, or the next row's button would slide under the click.
function isInUse(row) {
  return row.contains(document.activeElement) || (row.matches(":hover") && row.querySelector(CONTROLS));
}

function markAsOld(row) {
  if (!row.classList.contains("outdated")) {
    row.classList.add("outdated");
    const tag = Object.assign(document.createElement("span"), { className: "tag warn old" });
    tag.textContent = "out of date: no longer in this list";
    (row.querySelector(".main") ?? row.cells[0]).append(tag);
  }
  return row;
}

// Runs `change`, and then puts the control that is under the pointer back where it was. Where
// scrolling cannot, the page gets blank space, until a change finds the pointer elsewhere.
export function keepingStill(change) {
  const [main, page] = [document.querySelector("main"), document.documentElement];
  const hovered = [...main.querySelectorAll(":hover")];
  const control = hovered.findLast((node) => node.matches(`${CONTROLS}, tr:has(${CONTROLS})`));
  const top = control?.getBoundingClientRect().top;
  main.style.marginTop = page.style.minHeight = "";
  change();
  if (!control?.checkVisibility()) return;
  const place = scrollY + control.getBoundingClientRect().top - top;
  if (place < 0) main.style.marginTop = `${-place}px`;
  if (place > page.scrollHeight - innerHeight) page.style.minHeight = `${place + innerHeight}px`;
  scrollTo(scrollX, Math.max(0, place));
}
