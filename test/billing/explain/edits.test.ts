import fc from "fast-check";
import { expect, test } from "vitest";
import { splitAt, withoutChanges } from "../../../src/billing/explain/edits.js";

test("a split cuts a message just where it is told to, loses no text, and neither adds nor drops a marker", () => {
  const property = fc.property(fc.array(fc.string(), { minLength: 1 }), fc.uniqueArray(fc.nat(30)), (texts, places) => {
    const whole = texts.join("");
    const cuts = places.filter((at) => at > 0 && at < whole.length).sort((a, b) => a - b);
    const messages = splitAt(texts, cuts);
    const expected = [0, ...cuts].map((from, at) => whole.slice(from, cuts[at]));
    expect(messages.map((pieces) => pieces.map(({ text }) => text).join(""))).toEqual(expected);
    expect(messages.flat().flatMap(({ part, keepsMarker }) => (keepsMarker ? part : []))).toEqual([...texts.keys()]);
  });
  fc.assert(property, { seed: 1 });
});

test("a move takes the changing sentences out of every part, and leaves what is no text", () => {
  const texts = ["It is Monday. Be brief.\n", undefined, "Be kind.\nIt is late."];
  expect(withoutChanges(texts, (sentence) => sentence.startsWith("It is"))).toEqual({
    kept: ["Be brief.\n", undefined, "Be kind.\n"],
    moved: "It is Monday.\nIt is late.",
  });
});
