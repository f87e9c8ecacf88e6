// What a terminal sends for the keys that are not text.

/** @type {Record<string, string>} */
const SEQUENCES = {
  Enter: "\r",
  Backspace: "\x7f",
  Tab: "\t",
  Escape: "\x1b",
  Home: "\x1b[1~",
  Insert: "\x1b[2~",
  Delete: "\x1b[3~",
  End: "\x1b[4~",
  PageUp: "\x1b[5~",
  PageDown: "\x1b[6~",
  F1: "\x1bOP",
  F2: "\x1bOQ",
  F3: "\x1bOR",
  F4: "\x1bOS",
  F5: "\x1b[15~",
  F6: "\x1b[17~",
  F7: "\x1b[18~",
  F8: "\x1b[19~",
  F9: "\x1b[20~",
  F10: "\x1b[21~",
  F11: "\x1b[23~",
  F12: "\x1b[24~",
};

/** @type {Record<string, string>} */
const ARROWS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D" };

/**
 * Nothing for a key that is text, or that is left to the browser, as pasting is.
 * @param {KeyboardEvent} event
 * @param {boolean} applicationCursor
 */
export function sequenceOf({ key, ctrlKey, altKey, metaKey, shiftKey }, applicationCursor) {
  if (metaKey || altKey || (shiftKey && ["Tab", "Insert"].includes(key))) return undefined;
  if (ctrlKey && !shiftKey && /^[a-uw-z[\\]$/i.test(key)) return String.fromCharCode(key.charCodeAt(0) & 31);
  const arrow = ARROWS[key];
  return arrow ? `\x1b${applicationCursor ? "O" : "["}${arrow}` : SEQUENCES[key];
}
