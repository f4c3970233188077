import { describe } from "vitest";
import { openDevice } from "../../../src/core/device/open-device.js";
import { BACKENDS } from "../../support/engine.js";
import { cipherSuite } from "./cipher-suite.js";

describe.each(BACKENDS)("the %s backend", (backend) => {
  describe.each(["chacha20-poly1305", "aes-256-gcm"] as const)("with %s", (cipher) => {
    cipherSuite(async () => (await openDevice({ device: "cpu", backend, threads: 2 })).device, { cipher });
  });
});
