// The options of `createRuntime`.
import { z } from "zod";
import { MAX_NODE } from "../api/responses/nodes.js";
import { parseConfig, type Config, type ConfigInput } from "../config.js";
import { parseOptions, type CommonOptions } from "../core/options.js";

export interface RuntimeOptions extends CommonOptions {
  /** This runtime's number in a cluster, from 1. Its responses then say `warmkv.node`. */
  node?: number;
  config?: ConfigInput;
  /** @internal For a throwaway `data_dir`, which must not read or make the user's own key. */
  masterKey?: Uint8Array;
}

export function settingsOf(options: RuntimeOptions): Omit<RuntimeOptions, "config"> & { config: Config } {
  const settings = parseOptions(options, {
    node: z.int().min(1).max(MAX_NODE).optional(),
    config: z.unknown().default({}),
    masterKey: z.instanceof(Uint8Array).optional(),
  });
  return { ...settings, config: parseConfig(settings.config) };
}
