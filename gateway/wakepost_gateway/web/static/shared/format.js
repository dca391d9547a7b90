// Formats numbers, sizes and times for display.

const NUMBER = new Intl.NumberFormat("en", {
  maximumFractionDigits: 3,
  maximumSignificantDigits: 6,
  roundingPriority: "morePrecision",
});
const DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export const number = (value) => NUMBER.format(value);
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const ago = (seconds) =>
  seconds == null ? "never" : seconds < 1 ? "now" : `${duration(seconds)}\u00a0ago`;
export const quantity = (value, unit) => (unit ? `${number(value)}\u00a0${unit}` : number(value));
export const unitOf = (device, field) => (Object.hasOwn(device.units, field) ? device.units[field] : "");
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Gives the largest unit, as in "12 min". Below five of that unit it adds the next, as in "2 h 30 min". */
export function duration(seconds) {
  const whole = Math.round(Math.abs(seconds));
  const index = UNITS.findIndex(([, length]) => whole >= length || length === 1);
  const [unit, length] = UNITS[index];
  const count = Math.floor(whole / length);
  const rest = length > 1 && count < 5 ? Math.floor((whole % length) / UNITS[index + 1][1]) : 0;
  return `${count}\u00a0${unit}` + (rest ? `\u00a0${rest}\u00a0${UNITS[index + 1][0]}` : "");
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, Math.abs(bytes) * 1.0005)) / 3));
  return `${DIGITS.format(bytes / 1000 ** power)}\u00a0${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** Uses this browser's clock, since the gateway's date may be wrong. */
export function timeOfDay(secondsAgo) {
  return new Date(Date.now() - 1000 * secondsAgo).toLocaleTimeString([], { hourCycle: "h23" });
}

/** The note beside a device's status, such as "wakes in 5 min" or "2 min late". */
export function nextWake({ status, wake_in_s }) {
  if (status === "awake") return "connected";
  if (status === "new") return "never connected";
  if (wake_in_s == null) return "";
  if (status === "overdue") return `${duration(wake_in_s)} late`;
  return wake_in_s < 0.5 ? "due now" : `wakes in ${duration(wake_in_s)}`;
}

/** A sentence on when a command or setting that was just sent should reach the device. */
export function deliveryEstimate({ status, wake_in_s }) {
  if (status === "awake") return "The device is connected.";
  if (status !== "asleep") return `The device is ${status}, and will receive it when it connects.`;
  return wake_in_s >= 1
    ? `The device wakes in about ${duration(wake_in_s)}.`
    : "The device will receive it at its next wake.";
}
