import fc from "fast-check";
import { parseHTML } from "linkedom";
import { expect, test } from "vitest";
import { chartSvg } from "../../../src/lab/report/chart.js";
import { checkOutputPath } from "../../../src/lab/report/files.js";
import { reportHtml } from "../../../src/lab/report/html.js";
import { printable, reportText, type Chart, type LabReport } from "../../../src/lab/report/report.js";

function reportOf(text: string): LabReport {
  const axis = { label: text };
  const charts: Chart[] = [
    { kind: "line", title: text, x: axis, y: axis, points: [1, 2].map((x) => ({ x, y: x, series: text })) },
    { kind: "bar", title: text, y: axis, points: [{ x: text, y: 2, low: 1, high: 3, series: text }] },
  ];
  const table = { columns: [text, "Tokens"], rows: [[text, "1,000"]] };
  return {
    title: text,
    summary: text,
    facts: { [text]: text },
    sections: [{ heading: text, notes: [text], charts, table }],
  };
}

const tagsOf = (html: string) => [...parseHTML(html).document.querySelectorAll("*")].map(({ tagName }) => tagName);

test("users' text stays text", () => {
  const text = `</title><b x="1">&amp;'\u00a0`;
  const html = reportHtml(reportOf(text));
  expect(tagsOf(html)).toEqual(tagsOf(reportHtml(reportOf("plain"))));
  const { document } = parseHTML(html);
  for (const tag of ["h1", "h2", "dd", "td", "svg text:last-child"]) {
    expect([...document.querySelectorAll(tag)].map(({ textContent }) => textContent)).toContain(text);
  }
  expect(reportText(reportOf("\x1b[2J"))).not.toContain("\x1b");
});

test("a note's code is set as code", () => {
  const sections = [{ heading: "Steps", notes: ["Mark `<input>`, and not ` this."] }];
  expect(reportHtml({ ...reportOf("a"), sections })).toContain("Mark <code>&lt;input&gt;</code>, and not ` this.");
});

test("the page fetches nothing, and each chart can be saved whole", () => {
  const { document } = parseHTML(reportHtml(reportOf("a & b")));
  expect(document.querySelectorAll("script, link, [src]")).toHaveLength(0);
  const links = [...document.querySelectorAll("[href]")].map((link) => link.getAttribute("href"));
  expect(links).toHaveLength(2);
  for (const link of links) {
    const svg = Buffer.from(link.replace("data:image/svg+xml;base64,", ""), "base64").toString();
    expect(svg).toMatch(/^<svg[^>]* xmlns="http:\/\/www.w3.org\/2000\/svg"/);
    expect(svg).toContain(">a &amp; b<");
    // CairoSVG, among others, draws nothing if it cannot parse a style sheet.
    expect(svg).not.toMatch(/<style|style=/);
    expect(svg).toMatch(/^<svg[^>]* color="#1c2430"[^>]*><rect[^>]* fill="white"/);
  }
});

test("a log axis leaves out what it cannot show, and a chart may be empty", () => {
  const x = { label: "x", scale: "log" } as const;
  const dots = (xs: number[]) => {
    const svg = chartSvg(
      { kind: "scatter", title: "t", x, y: { label: "y" }, points: xs.map((x) => ({ x, y: 1 })) },
      { width: 800 },
    );
    expect(svg).not.toContain("NaN");
    return parseHTML(svg).document.querySelectorAll('[aria-label="dot"] > *').length;
  };
  expect([dots([0, 10, 1000, Infinity]), dots([5]), dots([])]).toEqual([2, 1, 0]);
});

test("no two series have one colour", () => {
  const points = Array.from({ length: 24 }, (_, series) => ({ x: "all", y: 1, series: `${series}` }));
  const svg = chartSvg({ kind: "bar", title: "t", y: { label: "y" }, points }, { width: 800 });
  const fills = [...parseHTML(svg).document.querySelectorAll("rect")].map((bar) => bar.getAttribute("fill"));
  expect(new Set(fills).size).toBe(24);
});

test("a chart explains its log axis and its whiskers, and only if it has them", () => {
  const chart = { kind: "line", title: "t", x: { label: "x" }, whiskers: "all samples" } as const;
  const svgOf = (scale: "log" | "linear", interval: object) =>
    chartSvg({ ...chart, y: { label: "y", scale }, points: [{ x: 1, y: 2, ...interval }] }, { width: 2000 });
  expect(svgOf("log", { low: 1, high: 3 })).toMatch(/vertical axis is logarithmic.*A whisker spans all samples\./);
  expect(svgOf("linear", {})).not.toMatch(/logarithmic|whisker/);
});

test("in a terminal, figures are aligned to the right", () => {
  const table = {
    columns: ["Key", "Tokens"],
    rows: [
      ["a", "5"],
      ["long", "1,000"],
    ],
  };
  const text = reportText({ title: "T", facts: {}, sections: [{ heading: "H", table }] });
  expect(text).toBe("T\n\n## H\nKey   Tokens\na          5\nlong   1,000");
});

test("a path is checked before the run", async () => {
  await expect(checkOutputPath("trace.jsonl", ".html")).rejects.toThrow("must end in .html");
  await expect(checkOutputPath("no/such/folder/report.html", ".html")).rejects.toThrow("Cannot write no/such");
});

test("a sweep of one level has short ticks, no warning, and a shape for each series", () => {
  const points = [3.5012345678, 4.25, 4.9876543219].map((y, series) => ({ x: 4, y, series: `${series}` }));
  const y = { label: "y", scale: "log", format: String } as const;
  const { document } = parseHTML(chartSvg({ kind: "line", title: "t", x: { label: "x" }, y, points }, { width: 800 }));
  const all = (selector: string) => [...document.querySelectorAll(selector)];
  expect(
    all('[aria-label$="tick label"] text')
      .map((tick) => tick.textContent)
      .sort(),
  ).toEqual(["3.51", "4", "4.98"]);
  expect(all("title")).toEqual([]);
  expect(
    new Set(
      all('[aria-label="dot"] path')
        .slice(0, 3)
        .map((dot) => dot.getAttribute("d")),
    ).size,
  ).toBe(3);
});

test("escaped JSON holds the same value, and no control character", () => {
  const text = fc.string({ unit: fc.oneof(fc.nat(0xa0), fc.nat(0xffff)).map((code) => String.fromCharCode(code)) });
  const property = fc.property(text, (value) => {
    expect(JSON.parse(printable(JSON.stringify(value)))).toBe(value);
    expect(printable(value)).not.toMatch(/[\p{Cc}\p{Bidi_Control}]/u);
  });
  fc.assert(property, { seed: 1 });
});
