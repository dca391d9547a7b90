// Draws one field of one or more devices: their readings, limits and alarm periods, and the values at the cursor.

import { h } from "../../shared/dom.js";
import * as format from "../../shared/format.js";
import { dateAndTime, timeTicks, valueTicks } from "./ticks.js";

const GAP_FACTOR = 2.5; // The line breaks where points lie this many times further apart than usual.
const TICK_PIXELS = 75;

/**
 * Each of `lines` is `{device, color, points, latest, step, alarms, isCounter}`, and a point is `[time, mean, lowest, highest,
 * count]`. `cursor` is a time, or null for the latest reading. `selection` is two times, while the user drags.
 */
export function chart({ name, unit, lines, limits, alarmed, from, to, cursor, selection, width }) {
  const points = lines.flatMap((line) => line.points);
  const lowest = points.reduce((least, point) => Math.min(least, point[2]), Infinity);
  const highest = points.reduce((most, point) => Math.max(most, point[3]), -Infinity);
  // Scaling to a distant limit would flatten the line, so such a limit is only named.
  const reach = 4 * Math.max(highest - lowest, Math.abs(highest) / 10);
  const near = limits.filter(([, limit]) => limit > lowest - reach && limit < highest + reach);
  const levels = near.map(([, limit]) => limit);
  const ticks = valueTicks(Math.min(lowest, ...levels), Math.max(highest, ...levels));
  const x = (time) => Number((100 * Math.min(1, Math.max(0, (time - from) / (to - from)))).toFixed(2));
  const y = (value) => Number(((100 * (ticks.at(-1) - value)) / (ticks.at(-1) - ticks[0])).toFixed(2));
  const across = (value) => `M0,${y(value)}H100`;
  const period = (start, end) => `M${x(start)},0H${Math.max(x(end), x(start) + 0.3)}V100H${x(start)}z`;

  const selected = lines.map((line) => [
    line,
    (cursor === null && line.latest) || nearest(line.points, cursor ?? to),
  ]);
  const alarms = lines.flatMap((line) => line.alarms);
  const count = points.reduce((sum, point) => sum + point[4], 0);
  const range = `from ${format.quantity(lowest, unit)} to ${format.quantity(highest, unit)}`;
  const notes = [
    ...limits.map(([side, limit]) => h("span.limit", `${side} ${format.quantity(limit, unit)}`)),
    alarms.length > 0 && h("span.alarms", format.plural(alarms.length, "alarm")),
  ];
  const dates = timeTicks(from, to, Math.max(3, width / TICK_PIXELS));
  const longestLabel = ticks.map(format.number).sort((a, b) => b.length - a.length)[0];

  return h(
    "figure.chart.card",
    { key: name, class: alarmed && "alarmed" },
    h(
      "figcaption",
      h("div.row", h("span.grow", name), notes),
      selected.map(([line, point]) => readout(line, point, unit, lines.length > 1)),
    ),
    h(
      "div.scale",
      h("span.spacer", longestLabel),
      ticks.map((tick) => h("span", { style: `top: ${y(tick)}%` }, format.number(tick))),
    ),
    h(
      "div.plot",
      {
        tabindex: 0,
        role: "img",
        "data-field": name,
        "aria-label": `${name}: ${format.plural(count, "reading")}, ${range}`,
      },
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        h("path.grid", {
          d: ticks.map(across).join("") + dates.map(([time]) => `M${x(time)},100v3`).join(""),
        }),
        h("path.alarm-periods", { d: alarms.map((each) => period(each.began, each.ended ?? to)).join("") }),
        h("path.selection", { d: selection ? period(...selection) : "" }),
        h("path.limit", { d: levels.map(across).join("") }),
        lines.map((line) => linePaths(line, x, y)),
      ),
      selected.map(([line, [time, mean]]) =>
        h("i.cursor", { class: line.color, style: `left: ${x(time)}%; top: ${y(mean)}%` }),
      ),
    ),
    h(
      "div.axis",
      dates.map(([time, label]) => x(time) < 96 && h("span", { style: `left: ${x(time)}%` }, label)),
    ),
  );
}

export function nearest(points, time) {
  return points.reduce((best, each) => (Math.abs(each[0] - time) <= Math.abs(best[0] - time) ? each : best));
}

/** A point that stands for several readings shows their mean, to a digit or two more than their range needs. */
function readout(line, [time, mean, lowest, highest, count], unit, isNamed) {
  const decimals = highest > lowest ? Math.max(0, 1 - Math.floor(Math.log10(highest - lowest))) : null;
  const value = decimals === null ? mean : Number(mean.toFixed(Math.min(decimals, 20)));
  const spread =
    count > 1 && ` · mean of ${format.number(count)}, ${format.number(lowest)} to ${format.number(highest)}`;
  return h(
    "div.readout",
    { class: `${line.color} ${isNamed ? "named" : ""}` },
    isNamed && h("span.device", { dir: "auto" }, line.device),
    h("strong", format.quantity(value, unit)),
    h("small", dateAndTime(time), spread),
  );
}

/** The line through the means, over a band from the lowest readings to the highest. */
function linePaths({ points, step, color, isCounter }, x, y) {
  const runs = [];
  points.forEach((point, index) => {
    if (!index || (!isCounter && point[0] - points[index - 1][0] > GAP_FACTOR * step)) runs.push([]);
    runs.at(-1).push(point);
  });
  const through = (run, column) => run.map((point) => `${x(point[0])},${y(point[column])}`).join("L");
  const band = runs.map((run) => `M${through(run, 3)}L${through([...run].reverse(), 2)}z`);
  return [
    h("path.band", { class: color, d: band.join("") }),
    h("path.line", { class: color, d: runs.map((run) => `M${through(run, 1)}h0`).join("") }),
  ];
}
