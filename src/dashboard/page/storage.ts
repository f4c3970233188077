// JSON in the browser's storage, which may be full or turned off.
type Area = "localStorage" | "sessionStorage";

export function read<T>(item: string, area: Area = "localStorage"): T | undefined {
  try {
    return JSON.parse(window[area].getItem(item) ?? "null") ?? undefined;
  } catch {
    return undefined;
  }
}

/** Returns whether it was stored. */
export function write(item: string, value: unknown, area: Area = "localStorage"): boolean {
  try {
    window[area].setItem(item, JSON.stringify(value ?? null));
    return true;
  } catch {
    return false;
  }
}
