import type { Currency } from "../../billing/cost.js";

export { default as bytes } from "pretty-bytes";

/** Made on first use: the server imports this file too, and loading the locale would delay its start. */
function formatter(options: Intl.NumberFormatOptions): (value: number) => string {
  let format: Intl.NumberFormat | undefined;
  return (value) => (format ??= new Intl.NumberFormat("en-US", options)).format(value);
}

export const count = formatter({ maximumFractionDigits: 0 });
export const percent = formatter({ style: "percent", maximumFractionDigits: 1 });
export const decimal = formatter({ maximumSignificantDigits: 3 });

export function money(amount: number, currency: Currency): string {
  const figure = amount.toLocaleString("en-US", { maximumSignificantDigits: 4 });
  return currency === "usd" ? `$${figure}` : `${figure} ${figure === "1" ? "unit" : "units"}`;
}

export function milliseconds(ms: number): string {
  return `${ms < 100 ? ms.toFixed(1) : count(ms)} ms`;
}

export function plural(number: number, noun: string): string {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function duration(ms: number): string {
  const minutes = Math.floor(ms / 60_000);
  if (minutes === 0) return `${Math.floor(ms / 1000)} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const UNITS: Record<string, string> = { m: "minute", h: "hour" };

/** A lifetime's name in words: `30m` is "30 minutes" as a noun, and "30-minute" as an adjective. */
export function lifetimeWords(name: string): { noun: string; adjective: string } {
  const [, amount, unit] = /^(\d+)([mh])$/.exec(name) ?? [];
  if (!unit) return { noun: name, adjective: name };
  return { noun: plural(Number(amount), UNITS[unit]), adjective: `${amount}-${UNITS[unit]}` };
}

export function timeOfDay(ms: number): string {
  return new Date(ms).toLocaleTimeString("en-GB");
}

/** With its date. */
export function dayAndTime(ms: number, timeStyle: "short" | "medium" = "medium"): string {
  const date = new Date(ms);
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })}, ${date.toLocaleTimeString("en-GB", { timeStyle })}`;
}

/** In quotes, so that no key can pass for the lack of one. */
export function keyName(key: string | null): string {
  return key === null ? "no key" : `“${key}”`;
}

/** How a cost stands to what it would have been without caching. */
export function saving(cost: number, without: number): string {
  const share = without > 0 ? 1 - cost / without : 0;
  return Math.abs(share) < 0.0005 ? "the same" : `${percent(Math.abs(share))} ${share > 0 ? "less" : "more"}`;
}
