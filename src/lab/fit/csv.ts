// Reads CSV as spreadsheets save it: any delimiter, decimal mark and thousands separator.
import Papa from "papaparse";
import { WarmkvError } from "../../errors.js";

export interface LocatedRow {
  /** Such as "row 7". */
  where: string;
  fields: unknown;
}

/** How spreadsheets, R and pandas write an empty cell. */
const BLANK = /^(|null|none|nan|n\/?a|-)$/i;

/**
 * The rows under the header, which is the first line that names the column `known`. The cells of the columns that
 * `isNumeric` picks become numbers where that is unambiguous, and otherwise stay text.
 */
export function csvRows(text: string, known: string, isNumeric: (column: string) => boolean): LocatedRow[] {
  const lines = text.split(/\r\n?|\n/);
  const top = lines.findIndex((line) => !line.includes('":') && columnOf(line).includes(known));
  if (top < 0)
    throw new WarmkvError(`It is neither JSON, which starts with { or [, nor a CSV file with the column ${known}.`);
  const { delimiter } = Papa.parse(lines[top], { delimitersToGuess: [",", ";", "\t", "|"] }).meta;
  const { data, errors } = Papa.parse<string[]>(lines.slice(top).join("\n"), { delimiter });
  const where = (index: number): string => `row ${top + index + 1}`;
  if (errors.length > 0) throw new WarmkvError(`${where(errors[0].row ?? 0)}: ${errors[0].message}.`);

  const columns = data[0].map(columnOf);
  const twice = columns.find((column, i) => column !== "" && columns.indexOf(column) < i);
  if (twice) throw new WarmkvError(`Two columns are named ${twice}. Remove one.`);

  const numbers = data.flatMap((row) => row.filter((_, i) => isNumeric(columns[i] ?? "")).map((cell) => cell.trim()));
  const decimal = decimalMarkOf(numbers, delimiter);
  return data.flatMap((row, index) => {
    const cells = row.map((cell) => cell.trim());
    // Files that were joined repeat the header.
    const names = cells.map(columnOf);
    if (cells.every((cell) => cell === "") || names.join() === columns.join()) return [];
    if (names.includes(known))
      throw new WarmkvError(`${where(index)}: A second header has other columns than the first.`);
    if (cells.slice(columns.length).some((cell) => cell !== "")) {
      throw new WarmkvError(
        `${where(index)}: It has more cells than the header. Quote those that hold "${delimiter}".`,
      );
    }
    const entries = cells.flatMap((cell, i) => {
      if (BLANK.test(cell)) return [];
      return [[columns[i], isNumeric(columns[i] ?? "") ? numberOf(cell, columns[i], decimal) : cell]];
    });
    return { where: where(index), fields: Object.fromEntries(entries) };
  });
}

function columnOf(heading: string): string {
  return heading
    .trim()
    .toLowerCase()
    .replace(/[\s-]+/g, "_");
}

/** One to three digits, a point or a comma, and three more: a fraction, or thousands. */
const AMBIGUOUS = /^[1-9]\d{0,2}([.,])\d{3}$/;
const WHOLE_COLUMN = /_tokens$|bytes|^context$/;
const NUMBERS = {
  ".": /^([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d+)?(e[+-]?\d+)?$/i,
  ",": /^([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d+)?(e[+-]?\d+)?$/i,
};
type DecimalMark = keyof typeof NUMBERS;

/** The mark that a file's numbers show, such as 0,25 or 1,024.5. Undefined if they show both. */
function decimalMarkOf(cells: string[], delimiter: string): { mark?: DecimalMark; isShown: boolean } {
  const only = (mark: DecimalMark, other: DecimalMark): boolean =>
    cells.some((cell) => NUMBERS[mark].test(cell) && !NUMBERS[other].test(cell));
  const [point, comma] = [only(".", ","), only(",", ".")];
  if (point || comma) return { mark: point && comma ? undefined : point ? "." : ",", isShown: true };
  // Spreadsheets part cells with semicolons where a comma is the decimal mark.
  return { mark: delimiter === "," ? "." : delimiter === ";" ? "," : undefined, isShown: false };
}

/** Stays text where it could be two numbers. */
function numberOf(cell: string, column: string, { mark, isShown }: ReturnType<typeof decimalMarkOf>): number | string {
  const [, separator] = AMBIGUOUS.exec(cell) ?? [];
  const isWhole = WHOLE_COLUMN.test(column);
  // Where only the delimiter hints at the mark, the kind of column must agree: counts are whole, and times are not.
  if (separator && (!mark || (!isShown && isWhole === (separator === mark)))) return cell;
  if (separator && separator === mark && column.endsWith("_tokens")) return cell;
  const own = [mark, ".", ","].find((each) => each && NUMBERS[each as DecimalMark].test(cell));
  return own ? Number(cell.replaceAll(own === "." ? "," : ".", "").replace(",", ".")) : cell;
}
