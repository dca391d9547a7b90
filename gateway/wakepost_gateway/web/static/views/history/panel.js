// A device's charts, with the controls that choose their dates and the devices to compare it with.

import { form } from "../../shared/actions.js";
import * as api from "../../shared/api.js";
import { emptyState, saveInUrl } from "../../shared/components.js";
import { h, render } from "../../shared/dom.js";
import * as format from "../../shared/format.js";
import { chart, nearest } from "./chart.js";
import { exportButton } from "./export.js";
import { dateAndTime } from "./ticks.js";

const RANGES = {
  recent: null,
  hour: 3600,
  day: 86400,
  week: 7 * 86400,
  month: 30 * 86400,
  year: 365 * 86400,
};
const MAX_CHARTS = 40;
const MAX_DEVICES = 6;
const POINTS = 360;
const [MIN_SPAN_S, MAX_SPAN_S] = [60, 10 * RANGES.year];
const MAX_RELOAD_S = 30;
const MIN_DRAG_PIXELS = 8;

/** `query` is the URL's. Call `update` with the device's details at each poll. */
export function historyPanel(query) {
  const [ranges, compared, dates, charts] = ["div.ranges", "div.compared", "small.dates", "div.charts"].map(
    (each) => h(each),
  );
  let others = (query.with?.split(",") ?? []).slice(0, MAX_DEVICES - 1);
  let range = Object.hasOwn(RANGES, query.range) ? query.range : "recent";
  let zoomed = Number(query.to) > Number(query.from) ? [Number(query.from), Number(query.to)] : null;
  let [device, histories, failure, reloadAt] = [null, [], "", 0];
  let [cursor, drag] = [null, null];

  const shown = () => zoomed ?? [histories[0].from, histories[0].to];
  const load = api.refresher(fetchHistories, (result) => {
    if (result.histories) histories = result.histories;
    failure = result.failure;
    draw();
  });

  async function fetchHistories() {
    const span = zoomed ? zoomed[1] - zoomed[0] : (RANGES[range] ?? recentSpan(device));
    const limits = zoomed ? { from: zoomed[0], to: zoomed[1] } : { from: `${Math.ceil(span)}s ago` };
    reloadAt = Date.now() + 1000 * Math.min(MAX_RELOAD_S, span / POINTS / 10);
    const get = async (name) => ({
      name,
      ...(await api.get("history", { name, points: POINTS, ...limits })),
    });
    try {
      return { histories: await Promise.all([query.name, ...others].map(get)) };
    } catch (error) {
      return { failure: error.message };
    }
  }

  function change(next) {
    ({ range = range, zoomed = zoomed, others = others } = next);
    const [from, to] = zoomed ?? [];
    const choices = { range: !zoomed && range !== "recent" && range, from, to, with: others.join(",") };
    saveInUrl("device", { name: query.name, ...choices });
    return load();
  }

  /** Shows `span` seconds around `middle`, but nothing later than now. */
  function zoom(middle, span) {
    span = Math.round(Math.min(MAX_SPAN_S, Math.max(MIN_SPAN_S, span)));
    const to = Math.ceil(Math.max(1e9 + span, Math.min(histories[0].now, middle + span / 2)));
    change({ zoomed: [to - span, to] });
  }

  /** Moves by `shift` times the span on screen, and multiplies that span by `factor`. */
  function move(shift, factor) {
    if (!histories.length) return;
    const [from, to] = shown();
    const middle = factor < 1 && cursor > from && cursor < to ? cursor : (from + to) / 2;
    zoom(middle + shift * (to - from), factor * (to - from));
  }

  async function compare({ devices }) {
    const found = (await api.get("devices", { devices, sort: "name", limit: MAX_DEVICES + 1 })).devices;
    const names = [...new Set([query.name, ...others, ...found.map((each) => each.name)])];
    await change({ others: names.slice(1, MAX_DEVICES) });
    compareInput.value = "";
    return names.length > MAX_DEVICES && `A chart shows at most ${MAX_DEVICES} devices.`;
  }

  function draw() {
    const rangeButton = (name) =>
      h(
        "button",
        {
          "aria-pressed": String(!zoomed && name === range),
          onclick: () => change({ range: name, zoomed: null }),
        },
        format.capitalize(name),
      );
    const removeButton = (name, index) =>
      h(
        "button.device",
        {
          key: name,
          class: `color-${index + 1}`,
          "aria-label": `Remove ${name}`,
          onclick: () => change({ others: others.filter((each) => each !== name) }),
        },
        `${name} ×`,
      );
    render(ranges, Object.keys(RANGES).map(rangeButton));
    render(compared, others.map(removeButton));
    render(dates, failure ? h("span.failure", failure) : describeDates());
    if (histories.length) render(charts, drawCharts());
  }

  function describeDates() {
    const note = " The gateway's clock is not set, so these dates may be estimates.";
    return [shown().map(dateAndTime).join(" to "), !histories[0].clock_trusted && h("span.caution", note)];
  }

  function linesOf(name) {
    const unit = histories.map(({ fields }) => seriesOf(fields, name)?.unit).find(Boolean) ?? "";
    const lines = histories.map((history, index) => ({
      ...seriesOf(history.fields, name),
      device: history.name,
      color: `color-${index}`,
      latest: latestPoint(history, name),
      step: history.step_s,
      alarms: history.alarms.filter((alarm) => alarm.field === name),
      isCounter: Object.hasOwn(device.state.counters ?? {}, name),
    }));
    return { unit, lines: lines.filter((line) => line.points && (line.unit || unit) === unit) };
  }

  function drawCharts() {
    const fields = histories.flatMap((history) => Object.keys(history.fields));
    const names = [...new Set([...fields, ...Object.keys(device.readings)])].sort().slice(0, MAX_CHARTS);
    const [from, to] = shown();
    const selection = drag?.isSelecting && [drag.time, cursor].sort((a, b) => a - b);
    const width = charts.querySelector(".plot")?.clientWidth || Math.min(innerWidth - 100, 500);
    const drawChart = (name) => {
      const { unit, lines } = linesOf(name);
      if (!lines.length) return lastValue(name);
      const rule = device.state.thresholds?.[name];
      const limits = ["above", "below"]
        .map((side) => [side, rule?.[side]])
        .filter(([, limit]) => Number.isFinite(limit));
      const alarmed = Object.hasOwn(device.alarms, name) && !others.length;
      return chart({ name, unit, lines, limits, alarmed, from, to, cursor, selection, width });
    };
    return names.length
      ? names.map(drawChart)
      : h("div.card", emptyState("No readings yet", "They appear with the next report."));
  }

  /** A counter is sent only when it changes, so its total may be older than the range. */
  function lastValue(name) {
    const value = format.quantity(device.readings[name], format.unitOf(device, name));
    const readout = h("div.readout", h("strong", value), h("small", "Latest. No readings in this range."));
    return h("figure.chart.card", { key: name }, h("figcaption", h("div.row", name), readout));
  }

  function moveCursor(time) {
    cursor = time;
    if (histories.length) render(charts, drawCharts());
  }

  /** A finger reads the values as it moves. A mouse reads them as it hovers, and drags to zoom. */
  function onPointer(event) {
    const plot = event.target.closest(".plot");
    if (!plot) return void (event.pointerType === "mouse" && cursor !== null && moveCursor(null));
    const [box, [from, to]] = [plot.getBoundingClientRect(), shown()];
    const time = from + (to - from) * Math.min(1, Math.max(0, (event.clientX - box.left) / box.width));
    if (event.type === "pointerdown" && event.pointerType === "mouse" && event.button === 0) {
      drag = { time, x: event.clientX };
      plot.setPointerCapture(event.pointerId);
    } else if (drag) {
      drag.isSelecting = Math.abs(event.clientX - drag.x) >= MIN_DRAG_PIXELS;
    }
    if (event.type === "pointerup" || event.type === "pointercancel") {
      if (drag?.isSelecting) zoom((drag.time + time) / 2, Math.abs(time - drag.time));
      drag = null;
    }
    if (event.type !== "pointercancel") moveCursor(time);
  }

  function onKey({ key, target }) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!step || !target.matches(".plot")) return;
    const { points } = linesOf(target.dataset.field).lines[0];
    const current = nearest(points, cursor ?? shown()[1]);
    moveCursor((points[points.indexOf(current) + step] ?? current)[0]);
  }

  for (const type of ["down", "move", "up", "cancel"]) charts.addEventListener(`pointer${type}`, onPointer);
  charts.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && moveCursor(null));
  charts.addEventListener("keydown", onKey);

  const moveButton = (label, text, shift, factor) =>
    h("button", { "aria-label": label, title: label, onclick: () => move(shift, factor) }, text);
  const moves = h(
    "div.ranges",
    moveButton("Earlier", "‹", -0.5, 1),
    moveButton("Zoom out", "−", 0, 3),
    moveButton("Zoom in", "+", 0, 1 / 3),
    moveButton("Later", "›", 0.5, 1),
  );
  const compareInput = h("input", {
    name: "devices",
    required: true,
    placeholder: "Name or pattern",
    "aria-label": "Compare with",
    autocapitalize: "none",
  });
  const exporter = exportButton(() => {
    const [from, to] = histories.length ? shown() : [];
    return { devices: [query.name, ...others].join(","), from, to };
  });
  const controls = h(
    "section.card.history",
    { "aria-label": "History" },
    ranges,
    moves,
    exporter,
    form(compare, h("div.row", compareInput, h("button", "Compare"))),
    h("div.legend", dates, compared),
  );

  async function update(details) {
    device = details;
    if (Date.now() >= reloadAt) await load();
    else if (histories.length) draw();
  }
  return { element: h("div.stack", controls, charts), update };
}

const seriesOf = (fields, name) => (Object.hasOwn(fields, name) ? fields[name] : undefined);

/** The latest reading as a point, if it is on the chart. The last point there may be the mean of several. */
function latestPoint({ latest, from, to }, name) {
  const [time, value] = seriesOf(latest, name) ?? [];
  return time >= from && time < to && [time, value, value, value, 1];
}

/** How long ago the device's recent readings begin, with a margin. */
function recentSpan({ history }) {
  const [longest = [[0]]] = Object.values(history).sort((a, b) => b.length - a.length);
  return Math.min(MAX_SPAN_S, Math.max(MIN_SPAN_S, 1.02 * longest[0][0] + 5));
}
