// A line chart of one field's recent readings and thresholds. The pointer or the arrow keys select a reading.

import { h } from "../shared/dom.js";
import * as format from "../shared/format.js";

const GAP_FACTOR = 6; // The line breaks where readings lie this many times further apart than usual.

/** `points` are [age in seconds, value], oldest first. `cursor` is an index into them, or null for the newest. */
export function chart({ name, unit, points, limits, alarmed, cursor, moveCursor }) {
  const values = points.map(([, value]) => value);
  const [minValue, maxValue] = [Math.min(...values), Math.max(...values)];
  // Draw only the thresholds near the readings, since scaling to a distant one would flatten the line.
  const reach = Math.max(maxValue - minValue, Math.abs(maxValue) / 10);
  const nearLimits = limits.filter((limit) => limit > minValue - 2 * reach && limit < maxValue + 2 * reach);
  const [low, high] = [Math.min(minValue, ...nearLimits), Math.max(maxValue, ...nearLimits)];
  const [oldest, newest] = [points[0][0], points.at(-1)[0]];
  const x = (age) => (oldest > newest ? (100 * (oldest - age)) / (oldest - newest) : 100);
  const y = (value) => (high > low ? (100 * (high - value)) / (high - low) : 50);

  const selected = Math.min(cursor ?? Infinity, points.length - 1);
  const [age, value] = points[selected];
  const runs = splitAtGaps(points).map((run) =>
    run.map(([age, value]) => [x(age).toFixed(2), y(value).toFixed(2)]),
  );
  const line = runs.map((run) => `M${run.join("L")}h0`).join("");
  const area = runs.map((run) => `M${run[0][0]},108L${run.join("L")}V108z`).join("");

  function onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const distances = points.map(([age]) =>
      Math.abs(x(age) - (100 * (event.clientX - box.left)) / box.width),
    );
    moveCursor(distances.indexOf(Math.min(...distances)));
  }
  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) moveCursor(Math.max(0, selected + step));
  }
  const leave = () => moveCursor(null);
  const label = `${name}: ${format.plural(points.length, "reading")}, from ${format.quantity(minValue, unit)} to ${format.quantity(maxValue, unit)}`;

  return h(
    "figure.chart.card",
    { key: name, class: alarmed && "alarmed" },
    h("figcaption", h("span", name), h("strong", format.quantity(value, unit)), h("small", format.ago(age))),
    h("div.scale", h("span", format.number(high)), high > low && h("span", format.number(low))),
    h(
      "div.plot",
      {
        tabindex: 0,
        role: "img",
        "aria-label": label,
        onpointermove,
        onkeydown,
        onpointerleave: leave,
        onblur: leave,
      },
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        h("path.area", { d: area }),
        h("path.limit", { d: nearLimits.map((limit) => `M0,${y(limit)}H100`).join("") }),
        h("path.line", { d: line }),
      ),
      h("i.cursor", { style: `left: ${x(age)}%; top: ${y(value)}%` }),
    ),
    h("div.axis", h("span", points.length > 1 && format.ago(oldest)), h("span", format.ago(newest))),
  );
}

function splitAtGaps(points) {
  const gaps = points.slice(1).map(([age], index) => points[index][0] - age);
  const usualGap = Math.max(1, [...gaps].sort((a, b) => a - b)[Math.floor(gaps.length * 0.75)] ?? 0);
  const runs = [[points[0]]];
  gaps.forEach((gap, index) =>
    gap > GAP_FACTOR * usualGap ? runs.push([points[index + 1]]) : runs.at(-1).push(points[index + 1]),
  );
  return runs;
}
