// Each icon is one stroked path on a grid of 24.

const RING = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18";

const PATHS = {
  overview: "M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z",
  nodes: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01M13 7.5h3M13 16.5h3",
  storm: "M13 3 5 13.5h6L10.5 21 19 10h-6.5z",
  images: "M12 3.5 21 8l-9 4.5L3 8zM3 12.2l9 4.5 9-4.5M3 16.4l9 4.5 9-4.5",
  clusters: "M9.5 3.5h5v5h-5zM3 15.5h5v5H3zM16 15.5h5v5h-5zM12 8.5V12M5.5 15.5V12h13v3.5",
  audit: "M6 3h9l4 4v14H6zM9.5 11h6M9.5 14.5h6M9.5 18h3",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13M15.5 15.5 20 20",
  good: `${RING}M8 12.3l2.8 2.8L16 9.5`,
  busy: `${RING}M12 7.5V12l3 2`,
  bad: `${RING}M9 9l6 6M15 9l-6 6`,
  idle: `${RING}M12 11v5M12 8h.01`,
  warn: "M12 4 21.5 20h-19zM12 10.5v4M12 17.2h.01",
  lock: "M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 0 1 7 0v3",
  theme: `${RING}M12 3v18M12 8h7.5M12 12h9M12 16h7.5`,
  keys: "M3 6h18v12H3zM7 10h.01M10.3 10h.01M13.7 10h.01M17 10h.01M8 14.5h8",
  out: "M10 4H5v16h5M10 12h10M16.5 8.5 20 12l-3.5 3.5",
  close: "M6.5 6.5l11 11M17.5 6.5l-11 11",
};

/** @typedef {keyof typeof PATHS} Icon */

const SVG = "http://www.w3.org/2000/svg";

/** @param {Icon} name */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", "icon");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
