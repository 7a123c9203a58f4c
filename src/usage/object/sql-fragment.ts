import type { RowValues } from "../../runtime/object-storage.ts";

export type SqlValue = RowValues[number];
/** SQL text, followed by the values of its parameters. */
export type SqlFragment = [sql: string, ...values: SqlValue[]];

export const joinConditions = (conditions: SqlFragment[]): SqlFragment => [
  conditions.map(([sql]) => sql).join(" AND "),
  ...conditions.flatMap(([, ...values]) => values),
];

export const buildTupleComparison = (
  columns: string[],
  operator: string,
  values: SqlValue[],
): SqlFragment => [`(${columns}) ${operator} (${columns.map(() => "?")})`, ...values];
