// Keeps a click from reaching a button that it was not aimed at. When a row leaves a
// list or a dialog closes, another button may come to lie under the pointer.

/** Longer than a double click, and than it takes to see that something has moved. */
const SETTLES = 600;

/** @param {Event} event */
const changerOf = ({ target }) => (target instanceof Element ? target.closest(".button:not(.looks)") : null);

export function guardClicks() {
  let spot = "";
  /** The button under the pointer, and when it came there if the pointer was at rest. */
  let under = { button: /** @type {Element | null} */ (null), since: -Infinity };
  /** @param {PointerEvent} event */
  const follow = (event) => {
    const [button, at] = [changerOf(event), `${event.clientX} ${event.clientY}`];
    if (button !== under.button) under = { button, since: at === spot ? performance.now() : -Infinity };
    spot = at;
  };
  /** @param {MouseEvent} event Its `detail` counts the clicks, and is 0 for a key. */
  const judge = (event) => {
    const button = changerOf(event);
    if (!button || event.detail === 0) return;
    if (event.detail === 1 && performance.now() - under.since > SETTLES) return;
    event.preventDefault();
    event.stopPropagation();
    button.animate({ opacity: [0.4, 1] }, SETTLES);
  };
  for (const name of /** @type {const} */ (["pointerover", "pointermove", "pointerdown"])) {
    addEventListener(name, follow, { capture: true });
  }
  addEventListener("click", judge, { capture: true });
}
