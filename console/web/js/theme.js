// Light, dark, or whichever the system has.

const KEY = "rackd-theme";
const THEMES = ["system", "light", "dark"];

export const theme = () => THEMES.find((it) => it === localStorage.getItem(KEY)) ?? "system";

export function applyTheme() {
  document.documentElement.dataset.theme = theme();
}

export function nextTheme() {
  localStorage.setItem(KEY, THEMES[THEMES.indexOf(theme()) + 1] ?? "system");
  applyTheme();
}
