import { once } from "node:events";
import { type Cell, type Columns, isNumericCell, toCells } from "../api/columns.ts";
import { escapeLine, escapeMultiline } from "../api/control-characters.ts";

export interface OutputFormat {
  json?: boolean;
  csv?: boolean;
}

/**
 * Replaces control and bidirectional characters, so that customer-supplied names cannot inject
 * terminal escapes.
 */
export const sanitizeForTerminal = escapeLine;

function alignColumns(rows: Cell[][], headingRowCount: number): string {
  const texts = rows.map((row) =>
    row.map((cell) => sanitizeForTerminal(String(cell ?? "")) || "-"),
  );
  const columns = (texts[0] ?? []).map((_, index) => {
    const cells = texts.map((row) => row[index] ?? "");
    const body = cells.slice(headingRowCount);
    return {
      width: cells.reduce((maxWidth, cell) => Math.max(maxWidth, cell.length), 0),
      isRightAligned:
        headingRowCount > 0 && body.every(isNumericCell) && body.some((cell) => cell !== "-"),
    };
  });
  const padRow = (row: string[]) =>
    columns.map(({ width, isRightAligned }, index) =>
      row[index]?.[isRightAligned ? "padStart" : "padEnd"](width),
    );
  return texts.map((row) => padRow(row).join("  ").trimEnd()).join("\n");
}

export function formatTable<Item>(
  items: Item[],
  columns: Columns<Item>,
  emptyMessage: string,
): string {
  if (items.length === 0) return emptyMessage;
  const headings = Object.keys(columns).map((heading) => heading.toUpperCase());
  return alignColumns([headings, ...items.map((item) => toCells(item, columns))], 1);
}

/** Formats one item with one field per line. */
export function formatDetails<Item>(item: Item, columns: Columns<Item>): string {
  return alignColumns(
    Object.entries(columns).map(([label, getCell]) => [label, getCell(item)]),
    0,
  );
}

export function printResult(
  { json }: OutputFormat,
  value: unknown,
  formatText: () => string,
): void {
  console.log(escapeMultiline(json ? JSON.stringify(value, null, 2) : formatText()));
}

export const printWarning = (message: string) =>
  console.error(`warning: ${sanitizeForTerminal(message)}`);

const PROGRESS_INTERVAL_MS = 500;
let lastProgressAt = 0;

/** Prints throttled progress to stderr: in place on a TTY, otherwise as separate lines. */
export function printProgress(label: string, completedCount: number, total: number): void {
  if (completedCount < total && Date.now() - lastProgressAt < PROGRESS_INTERVAL_MS) return;
  lastProgressAt = Date.now();
  const line = `${label} ${completedCount} of ${total}`;
  process.stderr.write(
    process.stderr.isTTY ? `\r${line}\x1b[K${completedCount === total ? "\n" : ""}` : `${line}\n`,
  );
}

async function printCsv<Item>(items: AsyncIterable<Item>, columns: Columns<Item>): Promise<void> {
  const { generateCsvLines } = await import("../api/csv.ts");
  for await (const line of generateCsvLines(items, columns)) {
    if (!process.stdout.write(line)) await once(process.stdout, "drain");
  }
}

const DEFAULT_TABLE_ROW_LIMIT = 100;

async function* takeItems<Item>(items: AsyncIterable<Item>, limit: number): AsyncGenerator<Item> {
  let count = 0;
  for await (const item of items) {
    if (count++ === limit)
      return console.error(`Only the first ${limit} are shown. --limit shows more.`);
    yield item;
  }
}

/**
 * Without `options.limit`, a table is truncated to `DEFAULT_TABLE_ROW_LIMIT` rows. JSON and CSV are
 * not truncated.
 */
export async function printList<Item>(
  options: OutputFormat & { limit?: number },
  allItems: AsyncIterable<Item>,
  columns: Columns<Item>,
  emptyMessage: string,
): Promise<void> {
  const items = takeItems(
    allItems,
    options.limit ??
      (options.json || options.csv ? Number.POSITIVE_INFINITY : DEFAULT_TABLE_ROW_LIMIT),
  );
  if (options.csv) return printCsv(items, columns);
  const list = await Array.fromAsync(items);
  printResult(options, list, () => formatTable(list, columns, emptyMessage));
}
