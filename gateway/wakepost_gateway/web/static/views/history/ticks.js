// Chooses round values and dates to label a chart's axes with. Dates are in the browser's time zone.

const [MINUTE, HOUR, DAY, MONTH] = [60, 3600, 86400, 30 * 86400];
const STEPS = [
  ...[1, 5, 15, 30],
  ...[1, 2, 5, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14].map((count) => count * DAY),
  ...[1, 2, 3, 6, 12, 24, 60, 120, 600].map((count) => count * MONTH),
];

const formatter = (options) => new Intl.DateTimeFormat([], { hourCycle: "h23", ...options });
const SECONDS = formatter({ timeStyle: "medium" });
const MINUTES = formatter({ timeStyle: "short" });
const DAYS = formatter({ day: "numeric", month: "short" });
const MONTHS = formatter({ month: "short", year: "numeric" });
const FULL = formatter({ dateStyle: "medium", timeStyle: "medium" });

export const dateAndTime = (time) => FULL.format(1000 * time);

/** Round values that cover `low` to `high`, lowest first. There are at least two. */
export function valueTicks(low, high) {
  const span = high - low > Math.abs(high) * 1e-9 ? high - low : Math.abs(high) / 10 || 1;
  const power = 10 ** Math.floor(Math.log10(span / 4));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= span / 4) * power;
  let [first, last] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  if (last - first < 1) [first, last] = [first - 1, first + 1];
  return Array.from({ length: last - first + 1 }, (_, index) =>
    Number(((first + index) * step).toPrecision(12)),
  );
}

/** At most `count` pairs of a Unix time and its label. Midnight is labelled with its date. */
export function timeTicks(from, to, count) {
  const step = STEPS.find((each) => each >= (to - from) / count) ?? STEPS.at(-1);
  const date = new Date(1000 * from);
  if (step >= MONTH) date.setMonth(0, 1);
  if (step >= DAY) date.setHours(0);
  date.setHours(step >= HOUR ? 0 : date.getHours(), 0, 0, 0);
  const ticks = [];
  for (; date <= 1000 * to; advance(date, step)) {
    const isMidnight = date.getHours() + date.getMinutes() + date.getSeconds() === 0;
    const format = step >= MONTH ? MONTHS : isMidnight ? DAYS : step < MINUTE ? SECONDS : MINUTES;
    if (date >= 1000 * from) ticks.push([date / 1000, format.format(date)]);
  }
  return ticks;
}

/** Steps by the calendar, so that the ticks stay on round hours when the clocks change. */
function advance(date, step) {
  if (step >= MONTH) date.setMonth(date.getMonth() + step / MONTH);
  else if (step > HOUR) date.setHours(date.getHours() + step / HOUR);
  else date.setTime(date.getTime() + 1000 * step);
}
