// A node's serial console. The rack emulates the terminal, and this page draws its text.

import { h, patch } from "../dom.js";
import { badge, button, heading, prose } from "../parts.js";
import { nodeHref } from "../router.js";
import { sequenceOf } from "../serial/keys.js";
import { openSession } from "../serial/session.js";
import { mayChange } from "../session.js";

/** @type {import("../router.js").View} */
export function showSerial(main, { item: node }, signal) {
  /** @type {AbortController | null} */
  let visit = null;
  /** @type {((text: string) => unknown) | null} */
  let type = null;
  let applicationCursor = false;
  const [tools, status] = [h("div", "row"), h("p", { class: "row serial-status", role: "status" })];
  const [earlier, rows] = [h("div", "earlier"), h("div", "rows")];
  const keyboard = h("textarea", {
    "aria-label": `Keys for ${node}. Control and ] leaves.`,
    autocapitalize: "off",
    autocomplete: "off",
    spellcheck: "false",
    onkeydown: press,
    oninput: (/** @type {InputEvent} */ event) => event.isComposing || sendText(),
  });
  keyboard.addEventListener("compositionend", sendText);
  const screen = h("div", { class: "screen", tabindex: 0, role: "log", "aria-live": "off" }, earlier, rows);
  // A click that selects text is for copying it.
  screen.onclick = () => getSelection()?.isCollapsed && keyboard.focus();
  main.append(
    h("a", { class: "back", href: nodeHref(node) }, `‹ ${node}`),
    heading(`Serial console of ${node}`, "Click the screen to type, and press Ctrl-] to leave it.", tools),
    status,
    h("div", "terminal", screen, keyboard),
  );
  // It connects only at a click, since any site can link to this page.
  rest(mayChange() ? "The audit log records who connects." : "It needs the role `operator`.");

  /** @param {KeyboardEvent} event */
  function press(event) {
    const leaves = event.ctrlKey && event.key === "]";
    const sequence = event.isComposing ? undefined : sequenceOf(event, applicationCursor);
    if (leaves) tools.querySelector("button")?.focus();
    else if (sequence) type?.(sequence);
    if (leaves || sequence) event.preventDefault();
  }

  function sendText() {
    type?.(keyboard.value.replaceAll("\n", "\r"));
    keyboard.value = "";
  }

  /** @param {string} message */
  function rest(message) {
    [visit, type] = [null, null];
    const force = message.includes("`--force`");
    patch(status, badge("closed"), h("span", null, prose(message.replace("`--force`", "Take over"))));
    const offered = [
      button("Connect", () => void connect(false), "primary"),
      force && button("Take over", () => void connect(true), "danger"),
    ];
    tools.replaceChildren();
    patch(tools, mayChange() && offered);
  }

  /** @param {boolean} force */
  async function connect(force) {
    const own = new AbortController();
    visit = own;
    let ending = "";
    tools.replaceChildren(button("Disconnect", () => visit?.abort()));
    patch(status, badge("connecting", "busy"));
    keyboard.focus();
    try {
      const session = await openSession(node, force, AbortSignal.any([signal, own.signal]), {
        output(output) {
          ending = output.message;
          show(output);
        },
        away: (error) => patch(status, badge("waiting", "warn"), h("span", null, error.message)),
      });
      type = session.type;
      await session.follow();
    } catch (error) {
      ending = error instanceof Error && !own.signal.aborted ? error.message : "";
    }
    rest(ending);
  }

  /** @param {Api.ConsoleOutput} output */
  function show({ state, message, others, recorded, screen: drawn }) {
    patch(
      status,
      badge(state, state === "connected" ? "good" : "warn"),
      h("span", null, prose(message)),
      recorded && h("span", "faint", "Recorded in the node's log."),
      others.length > 0 && h("span", "faint", `Also here: ${others.join(", ")}.`),
    );
    if (!drawn) return;
    applicationCursor = drawn.application_cursor;
    const atEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 20;
    patch(earlier, drawn.earlier.map((text) => `${text}\n`).join(""));
    patch(
      rows,
      drawn.rows.map((row) => h("div", null, row.map(styled))),
    );
    if (atEnd) screen.scrollTop = screen.scrollHeight;
  }
}

/** @param {number} rgb */
const colour = (rgb) => `#${rgb.toString(16).padStart(6, "0")}`;

/** @param {Api.StyledText} part */
function styled(part) {
  const marks = [part.bold && "bold", part.underline && "underline", part.cursor && "cursor"];
  const colours = { "--letter": colour(part.foreground), "--paper": colour(part.background) };
  return h("span", { class: marks.filter(Boolean).join(" "), ...colours }, part.text);
}
