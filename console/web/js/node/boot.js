// A machine's boot: the verdict of `why`, the stages, and the timeline.

import { h } from "../dom.js";
import { count, span, stamp } from "../format.js";
import { icon } from "../icons.js";
import { card, empty, prose, tag, toneOf, when } from "../parts.js";

/** The steps of a boot, in order, and what each is called here. */
export const STAGES = {
  discover: "Discover",
  offer: "Offer",
  lease: "Lease",
  loader: "Loader",
  script: "Script",
  kernel: "Kernel",
  initrd: "Initrd",
  agent: "Agent",
  configuration: "Config",
  report: "Report",
};

const ORDER = Object.keys(STAGES);
/** A longer wait is drawn no longer, or it would leave the rest no room. */
const LONGEST_BAR = 60_000;

/**
 * Cuts a timeline wherever firmware asks for an address after it had a loader,
 * or a script is fetched after a kernel. It only groups rows; the rack judges.
 * @param {Api.Moment[]} timeline
 */
function boots(timeline) {
  /** @type {Api.Moment[][]} */
  const all = [];
  let reached = 0;
  for (const moment of timeline) {
    const restarts =
      (moment.stage === "discover" &&
        /firmware|limited iPXE/.test(moment.detail) &&
        reached > ORDER.indexOf("lease")) ||
      (moment.stage === "discover" && moment.detail.includes("iPXE") && reached > ORDER.indexOf("script"));
    if (restarts || all.length === 0) {
      all.push([]);
      reached = 0;
    }
    reached = Math.max(reached, ORDER.indexOf(moment.stage));
    all.at(-1)?.push(moment);
  }
  return all;
}

/** @param {Api.Why} why */
export function verdict(why) {
  // A machine that was released on purpose has not stopped short.
  if (why.code === "deployment_ended" && why.state !== "failed") {
    const told = h("div", null, h("h2", null, "Out of service"), h("p", null, prose(why.cause)));
    return h(
      "section",
      { class: "card verdict idle", key: "verdict" },
      h("div", "finding", icon("idle"), told),
    );
  }
  const title = {
    healthy: "Healthy",
    booting: `Booting, at ${why.stage}`,
    stopped: `Stopped at ${why.stage}`,
  }[why.verdict];
  const tone = /** @type {"good" | "busy" | "bad"} */ (toneOf(why.verdict));
  // While a boot is under way, the cause is what would be wrong if nothing followed.
  const doubt = why.verdict === "booting" && h("span", "faint", "If it goes no further: ");
  return h(
    "section",
    { class: `card verdict ${tone}`, key: "verdict" },
    h(
      "div",
      "finding",
      icon(tone),
      h(
        "div",
        null,
        h(
          "h2",
          "row",
          title,
          why.verdict === "stopped" && [tag(why.code), why.inferred && tag("likeliest cause")],
        ),
        h("p", null, doubt, prose(why.cause)),
        why.console &&
          h("pre", { class: "console-lines", title: "Its serial console" }, why.console.join("\n")),
        why.advice !== "There is nothing to do." && h("p", "advice", prose(why.advice)),
        why.causes.length > 0 && causes(why),
      ),
    ),
    why.timeline.length > 0 && track(why, boots(why.timeline).at(-1) ?? []),
  );
}

/** @param {Api.Why} why */
function causes(why) {
  const items = why.causes.map((it) =>
    h(
      "li",
      null,
      prose(it.cause),
      h("p", "faint", "Check: ", prose(it.check)),
      h("p", "faint", "Fix: ", prose(it.fix)),
    ),
  );
  const summary = h("summary", null, "What fits, the likeliest first");
  return h("details", { class: "causes", open: why.verdict === "stopped" }, summary, h("ol", null, items));
}

/**
 * @param {Api.Why} why
 * @param {Api.Moment[]} boot
 */
function track(why, boot) {
  const began = Date.parse(boot[0]?.time ?? "");
  const steps = Object.entries(STAGES).map(([stage, title], index) => {
    const seen = boot.find((moment) => moment.stage === stage);
    const current = stage === why.stage;
    const kind =
      current && why.verdict !== "healthy" ? `now ${toneOf(why.verdict)}` : seen ? "done good" : "idle";
    const passed = index <= ORDER.indexOf(why.stage) ? " passed" : "";
    const time = seen ? `+${span(Date.parse(seen.time) - began)}` : "\u00a0";
    return h(
      "li",
      { class: kind + passed, "aria-current": current ? "step" : null },
      h("i"),
      title,
      h("small", null, time),
    );
  });
  return h("ol", { class: "track", "aria-label": "Stages" }, steps);
}

/** @param {Api.Why} why */
export function timeline(why) {
  const [latest, ...earlier] = boots(why.timeline).reverse();
  if (!latest?.[0]) {
    const advice = `Rack ${why.rack} has no record of this machine.`;
    return card("timeline", "Boot timeline", null, empty("storm", "No boot to show", advice));
  }
  const older = earlier.map((boot) => {
    const began = boot[0]?.time ?? "";
    const summary = h(
      "summary",
      null,
      `Earlier boot, ${stamp(began)} `,
      h("span", "faint", count(boot.length, "step")),
    );
    return h("details", { key: began, open: boot.some((moment) => moment.fault) }, summary, waterfall(boot));
  });
  const aside = h("span", "faint", "began ", when(latest[0].time), ` on ${why.rack}`);
  return card("timeline", "Boot timeline", aside, waterfall(latest), older);
}

/**
 * Each step, with a bar for the time until the next.
 * @param {Api.Moment[]} boot
 */
function waterfall(boot) {
  const times = boot.map((moment) => Date.parse(moment.time));
  const waits = times.map((time, index) => (times[index + 1] ?? time) - time);
  const whole = waits.reduce((total, wait) => total + Math.min(wait, LONGEST_BAR), 0) || 1;
  const nics = new Set(boot.map((moment) => moment.mac)).size;
  let drawn = 0;
  const rows = boot.map((moment, index) => {
    const wait = waits[index] ?? 0;
    const length = Math.min(wait, LONGEST_BAR);
    const bar = h("i", { "--from": drawn / whole, "--part": length / whole });
    drawn += length;
    return h(
      "li",
      moment.fault ? "fault bad" : "busy",
      h("time", { datetime: moment.time, title: stamp(moment.time) }, stamp(moment.time).slice(11)),
      h("span", "stage-name", moment.stage),
      h("span", "detail", moment.detail, nics > 1 && h("span", "faint mono", ` ${moment.mac}`)),
      h("span", "lane", bar),
      h("span", "wait", wait > 0 && span(wait)),
    );
  });
  return h("ol", null, rows);
}
