// A report as one self-contained web page, with SVG charts.
import { parseHTML } from "linkedom";
import { chartSvg } from "./chart.js";
import { figureColumns, type Chart, type LabReport, type ReportSection, type Table } from "./report.js";

/** Text in an SVG shrinks with the picture, so each chart is drawn at both widths and the style sheet shows one. */
const WIDTHS = { wide: 800, narrow: 340 };

const STYLE = `
:root { color-scheme: light dark; --ink: #1c2430; --page: white; --soft: #566173; --sunken: #f3f5f8; --line: #dde2e9; --link: #2f55b8; }
@media screen and (prefers-color-scheme: dark) {
  :root { --ink: #e9eaec; --page: #14161a; --soft: #a8aeb9; --sunken: #20242b; --line: #363c47; --link: #93b3ff; }
}
body { margin: 0 auto; padding: 32px 12px 64px; max-width: 860px; color: var(--ink); background: var(--page);
  font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { font-size: 26px; line-height: 1.2; margin: 0 0 12px; }
body > p { font-size: 17px; }
aside { margin: 8px 0; padding: 8px 12px; border-left: 4px solid #d97706; background: var(--sunken); }
h2 { font-size: 19px; margin: 40px 0 8px; }
dl { display: grid; grid-template-columns: fit-content(35%) 1fr; gap: 2px 16px; padding: 14px; border-radius: 6px;
  background: var(--sunken); font-size: 14px; }
dt { color: var(--soft); overflow-wrap: normal; }
dd { margin: 0; }
figure { margin: 20px 0; padding: 8px; border: 1px solid var(--line); border-radius: 6px; }
figcaption { text-align: right; font-size: 13px; }
svg { display: block; width: 100%; height: auto; }
.narrow { display: none; max-width: 440px; margin: auto; }
@media screen and (max-width: 740px) { .wide { display: none; } .narrow { display: block; } }
a { color: var(--link); }
pre { padding: 10px; border-radius: 6px; background: var(--sunken); font-size: 13px; white-space: pre-wrap; }
pre > * { display: block; text-decoration: none; }
ins { background: #2da44e33; }
del { background: #e5484d33; }
/* A shadow shows that there is more to the right, until the cover that scrolls with the table hides it. */
.table { overflow-x: auto; background: linear-gradient(var(--page) 0 0) right / 16px 100% no-repeat local,
  linear-gradient(to left, #8888, transparent) right / 12px 100% no-repeat; }
table { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
th, td { padding: 5px 10px; border-bottom: 1px solid var(--line); text-align: left; vertical-align: top; }
th { color: var(--soft); font-weight: 600; vertical-align: bottom; }
.figure { text-align: right; }
td.figure { white-space: nowrap; }
@media screen and (max-width: 740px) { table { width: max-content; min-width: 100%; } td { max-width: 15em; overflow-wrap: break-word; } }
@media print { figcaption { display: none; } figure { break-inside: avoid; } }`;

/** What is used of an element, since the DOM's own types are not loaded. */
interface PageElement {
  innerHTML: string;
  append(child: string | PageElement): void;
}

/** The page runs no script and fetches nothing. */
const PAGE = `<!doctype html><html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>${STYLE}</style></head><body></body></html>`;

/** One self-contained page. It is built of nodes, not of strings, so that text stays text. */
export function reportHtml({ title, warnings = [], summary, facts, sections }: LabReport): string {
  const { document } = parseHTML(PAGE);
  const element = (tag: string, children: (string | PageElement)[], attributes = {}): PageElement => {
    const node = document.createElement(tag);
    for (const child of children) node.append(child);
    for (const [name, value] of Object.entries<string>(attributes)) node.setAttribute(name, value);
    return node;
  };

  function figureOf(chart: Chart): PageElement {
    const svg = chartSvg(chart, { width: WIDTHS.wide, isFile: true });
    const href = `data:image/svg+xml;base64,${Buffer.from(svg).toString("base64")}`;
    const download = `${chart.title.toLowerCase().replace(/\W+/g, "-")}.svg`;
    const pictures = Object.entries(WIDTHS).map(([name, width]) =>
      Object.assign(element("div", [], { class: name }), { innerHTML: chartSvg(chart, { width }) }),
    );
    return element("figure", [...pictures, element("figcaption", [element("a", ["Save as SVG"], { href, download })])]);
  }

  function tableOf(table: Table): PageElement {
    const classes = figureColumns(table).map((isFigure) => (isFigure ? { class: "figure" } : {}));
    const rowOf = (cells: string[], tag: string): PageElement =>
      element(
        "tr",
        cells.map((cell, index) => element(tag, [cell], classes[index])),
      );
    const rows = [rowOf(table.columns, "th"), ...table.rows.map((cells) => rowOf(cells, "td"))];
    return element("div", [element("table", rows)], { class: "table", tabindex: "0" });
  }

  function diffOf(lines: string[]): PageElement {
    const tagOf = (line: string): string => ({ "+": "ins", "-": "del" })[line[0]] ?? "span";
    return element(
      "pre",
      lines.map((line) => element(tagOf(line), [line])),
    );
  }

  function paragraphOf(text: string): PageElement {
    const pieces = text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? element("code", [piece]) : piece));
    return element("p", pieces);
  }

  function sectionOf({ heading, notes = [], diff, charts = [], table }: ReportSection): PageElement {
    const paragraphs = [...notes.map(paragraphOf), ...(diff ? [diffOf(diff)] : [])];
    const parts = [...paragraphs, ...charts.map(figureOf), ...(table ? [tableOf(table)] : [])];
    return element("section", [element("h2", [heading]), ...parts]);
  }

  const pairs = Object.entries(facts).flatMap(([label, value]) => [element("dt", [label]), element("dd", [value])]);
  // A title's text is written out as it is, and a `<` in it could end the element.
  document.head.append(element("title", [title.replace(/[<&]/g, " ")]));
  const warned = warnings.map((text) => element("aside", [element("strong", ["Warning: "]), text]));
  document.body.append(element("h1", [title]), ...warned, element("p", [summary ?? ""]), element("dl", pairs));
  for (const section of sections) document.body.append(sectionOf(section));
  return document.toString();
}
