/**
 * Migrates the usage that 0.1.0 stored in D1 into the store, in steps that can be interrupted at
 * any point.
 */
import { USAGE_COUNTS as COUNTS } from "../../api/enums.ts";
import { createEmptyUsageRow, type UsageRow } from "../messages.ts";
import { ALL_TRAFFIC, GROUP_COLUMNS, LEVELS } from "./table.ts";
import { UsageAggregator } from "./totals.ts";

const ROWS_PER_STEP = 2000;

const PRIMARY_KEY = `at, ${GROUP_COLUMNS}`;
const NEWEST_HOURS = `FROM usage ORDER BY ${["at", ...GROUP_COLUMNS].map((column) => `${column} DESC`)} LIMIT ${ROWS_PER_STEP}`;
const NEWEST_MINUTES = `FROM traffic ORDER BY at DESC LIMIT ${ROWS_PER_STEP}`;

const buildJsonArraySql = (columns: readonly string[]) =>
  `json_group_array(json_object(${columns.map((column) => `'${column}', ${column}`)}))`;

const IS_NEW_STEP = "(SELECT id FROM usage_in_transit) = ?1";

/**
 * Rows move from their tables into one row of `usage_in_transit`, which is kept until the store has
 * committed them.
 */
const STEP_STATEMENTS = [
  `INSERT INTO usage_in_transit SELECT ?1,
    (SELECT ${buildJsonArraySql([...GROUP_COLUMNS, ...COUNTS, "peak", "peak_limit", "last_at"])} FROM (SELECT * ${NEWEST_HOURS})),
    (SELECT ${buildJsonArraySql([...COUNTS, "last_at"])} FROM (SELECT *, at AS last_at ${NEWEST_MINUTES}))
  WHERE NOT EXISTS (SELECT 1 FROM usage_in_transit)`,
  `DELETE FROM usage WHERE ${IS_NEW_STEP} AND (${PRIMARY_KEY}) IN (SELECT ${PRIMARY_KEY} ${NEWEST_HOURS})`,
  `DELETE FROM traffic WHERE ${IS_NEW_STEP} AND at IN (SELECT at ${NEWEST_MINUTES})`,
];

interface TransitRow {
  id: string;
  hours: string;
  minutes: string;
}

export class UsageMigration {
  readonly #db: D1Database;
  readonly #storage: DurableObjectStorage;
  #currentStep: Promise<void> | undefined;

  constructor(db: D1Database, storage: DurableObjectStorage) {
    this.#db = db;
    this.#storage = storage;
  }

  /**
   * Migrates newest first, until all usage since `from` is in the store. Returns false after
   * `timeoutMs`.
   */
  async migrateSince(from: number, timeoutMs: number): Promise<boolean> {
    const query = `SELECT EXISTS (SELECT 1 FROM usage WHERE at > ?1) OR EXISTS (SELECT 1 FROM traffic WHERE at > ?1)
      OR EXISTS (SELECT 1 FROM usage_in_transit WHERE id != ?2) AS isLeft`;
    for (const timeoutAt = Date.now() + timeoutMs; ; ) {
      if (
        !(await this.#db
          .prepare(query)
          .bind(from - 3600, this.#getLastStepId())
          .first("isLeft"))
      )
        return true;
      if (Date.now() >= timeoutAt) return false;
      this.#currentStep ??= this.#runStep().finally(() => {
        this.#currentStep = undefined;
      });
      await this.#currentStep;
    }
  }

  #getLastStepId(): string {
    return this.#storage.kv.get<string>("lastStep") ?? "";
  }

  async #runStep(): Promise<void> {
    const id = crypto.randomUUID();
    const results = await this.#db.batch<TransitRow>([
      this.#prepareTransitDelete(),
      ...STEP_STATEMENTS.map((query) => this.#db.prepare(query).bind(id)),
      this.#db.prepare("SELECT * FROM usage_in_transit"),
    ]);
    const transit = results.at(-1)?.results[0] as TransitRow;
    const parseRows = (json: string): UsageRow[] =>
      JSON.parse(json).map((row: object) => ({ ...createEmptyUsageRow("", "", "", ""), ...row }));
    this.#storage.transactionSync(() => {
      const totals = new UsageAggregator(this.#storage.sql);
      for (const row of parseRows(transit.hours))
        totals.addRow(
          row,
          LEVELS.filter((level) => level !== ALL_TRAFFIC),
        );
      for (const row of parseRows(transit.minutes)) totals.addRow(row, [ALL_TRAFFIC]);
      totals.flushTotals();
      this.#storage.kv.put("lastStep", transit.id);
    });
    await this.#prepareTransitDelete().run();
  }

  #prepareTransitDelete(): D1PreparedStatement {
    return this.#db
      .prepare("DELETE FROM usage_in_transit WHERE id = ?")
      .bind(this.#getLastStepId());
  }
}
