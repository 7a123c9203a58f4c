/** Sums the rows that match a condition into report groups, with their latency sketches and units. */
import { USAGE_COUNTS as COUNTS } from "../../api/enums.ts";
import { queryRows } from "../../runtime/object-storage.ts";
import { mergeSketch } from "../latency-sketch.ts";
import { ORIGIN_COLUMNS } from "../origin-counts.ts";
import { DEFAULT_ORIGIN_NAME, LABEL_SEPARATOR } from "../route-label.ts";
import { addBoundedUnits, MAX_UNITS_PER_ROW } from "../unit-bounds.ts";
import { type Group, getGroupKey, type QueryPlan, type ReportQuery } from "./query-plan.ts";
import { joinConditions, type SqlFragment } from "./sql-fragment.ts";
import { COLUMNS } from "./table.ts";

/**
 * `usage`, with each route label split into `endpoint` and `origin_name`. Its parameter is
 * `originByEndpoint`, as JSON.
 */
const TABLE_WITH_ROUTES = `(SELECT ${COLUMNS.filter((column) => column !== "endpoint")},
  substr(endpoint, 1, instr(endpoint || '${LABEL_SEPARATOR}', '${LABEL_SEPARATOR}') - 1) AS endpoint,
  iif(instr(endpoint, '${LABEL_SEPARATOR}'), substr(endpoint, instr(endpoint, '${LABEL_SEPARATOR}') + 1),
    coalesce(? ->> ('$."' || endpoint || '"'), '${DEFAULT_ORIGIN_NAME}')) AS origin_name
  FROM usage)`;
// `total` is used throughout, because `sum` throws on integer overflow.
const SUMS = COUNTS.map((count) => `total(${count}) AS ${count}`).join(", ");
const ORIGIN_SUMS = `json_array(${ORIGIN_COLUMNS.map((column) => `total(${column})`)}) AS originSums`;

const NO_BUCKET = "0";

interface GroupQuery {
  table: SqlFragment;
  conditions: SqlFragment[];
  /** The clauses after GROUP BY. */
  trailingClauses: string;
}

export function selectTable(query: ReportQuery, { groups, filtered }: QueryPlan): SqlFragment {
  const columns = [...groups, ...filtered];
  return columns.includes("endpoint") || columns.includes("origin_name")
    ? [TABLE_WITH_ROUTES, JSON.stringify(query.originByEndpoint ?? {})]
    : ["usage"];
}

/** Returns the SQL expression of each cell of a group key. */
export const listSortColumns = ({ step, groups }: QueryPlan) => [
  step ? `at - at % ${step}` : NO_BUCKET,
  ...groups,
];

export function sumGroups(
  sql: SqlStorage,
  plan: QueryPlan,
  { table: [table, ...tableValues], conditions, trailingClauses }: GroupQuery,
): Group[] {
  const [where, ...whereValues] = joinConditions(conditions);
  const values = [...tableValues, ...whereValues];
  const sortColumns = listSortColumns(plan);
  const labels = [`${sortColumns[0]} AS bucket`, ...plan.groups];
  const grouping = plan.step ? sortColumns : plan.groups;
  const groupBy = grouping.length > 0 ? `GROUP BY ${grouping}` : "";
  const sums = plan.hasOriginStats ? [SUMS, ORIGIN_SUMS] : SUMS;
  const rows = queryRows<Group & { originSums?: string; meteredRowCount: number }>(
    sql,
    `SELECT ${labels}, ${sums}, max(last_at) AS last_at, count(units) AS meteredRowCount
      FROM ${table} WHERE ${where} ${groupBy} ${trailingClauses}`,
    ...values,
  );
  const groups = rows.map(
    ({ originSums, meteredRowCount, ...group }): Group =>
      originSums ? { ...group, origin: JSON.parse(originSums) } : group,
  );
  const serializeKey = (record: object) => getGroupKey(record as Group, plan.groups).join(" ");
  const groupByKey = new Map(groups.map((group) => [serializeKey(group), group]));

  function addLatencySketches(): void {
    // The IN condition skips most rows of other pages. The `+` keeps it out of the query plan.
    const [column] = plan.groups;
    const pageLabels = JSON.stringify(groups.map((group) => (column ? group[column] : 0)));
    const query = `SELECT ${labels}, latency AS sketch FROM ${table} WHERE ${where}
      AND latency IS NOT NULL AND +${column ?? 0} IN (SELECT value FROM json_each(?))`;
    for (const record of sql.exec<{ sketch: string }>(query, ...values, pageLabels)) {
      const group = groupByKey.get(serializeKey(record));
      if (group) group.latency = mergeSketch(group.latency ?? [], JSON.parse(record.sketch));
    }
  }

  function addUnits(): void {
    const query = `SELECT ${labels}, entry.key AS unit, total(entry.value) AS amount
      FROM ${table}, json_each(units) AS entry
      WHERE units IS NOT NULL AND ${where} GROUP BY ${[...grouping, "unit"]}`;
    for (const record of sql.exec<{ unit: string; amount: number }>(query, ...values)) {
      const group = groupByKey.get(serializeKey(record));
      const usage = { [record.unit]: record.amount };
      if (group) group.units = addBoundedUnits(group.units ?? {}, usage, MAX_UNITS_PER_ROW);
    }
  }

  if (plan.hasOriginStats && groups.length > 0) addLatencySketches();
  if (rows.some(({ meteredRowCount }) => meteredRowCount > 0)) addUnits();
  return groups;
}
