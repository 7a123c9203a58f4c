import type { Page } from "../../api/paging.ts";
import {
  listStatementLines,
  STATEMENT_COLUMNS,
  STATEMENT_LINE_COLUMNS,
} from "../../api/statement-columns.ts";
import type { Statement } from "../../api/statements.ts";
import { formatCount, formatDateTime } from "../format.ts";
import { SLOW_POLL_INTERVAL_MS, usePagedQuery } from "../loading.ts";
import { Action, DialogButton } from "./action.tsx";
import { downloadCsv } from "./csv-download.ts";
import { useAmountFormatter } from "./currency.ts";
import { useDialog } from "./dialog.tsx";
import { Field } from "./fields.tsx";
import type { FormValues } from "./form-values.ts";
import { Badge, Card, Stat } from "./layout.tsx";
import { PagedTable, Table } from "./table.tsx";

function StatementDetails({ statement }: { statement: Statement }) {
  const formatAmount = useAmountFormatter();
  const totals = {
    "Opening balance": statement.opening_balance,
    Total: statement.total,
    "Covered by the allowance": statement.allowance,
    Credits: statement.credits,
    Adjustments: statement.adjustments,
    "Closing balance": statement.closing_balance,
    "Amount due": statement.amount_due,
    "Of which carried over": statement.carried_over,
  };
  return (
    <div>
      <p class="muted">
        {formatDateTime(statement.period_start)} to {formatDateTime(statement.period_end)}
      </p>
      <Table
        items={statement.lines}
        empty="No charges in this period."
        columns={{
          Endpoint: (line) => line.endpoint,
          ">Requests": (line) => formatCount(line.requests),
          ">Refunds": (line) => formatCount(line.refunds),
          ">From the allowance": (line) => formatAmount(line.allowance),
          ">Amount": (line) => formatAmount(line.amount),
        }}
      />
      <dl class="stats">
        {Object.entries(totals).map(
          ([label, amount]) =>
            (amount !== 0 || label === "Total" || label === "Amount due") && (
              <Stat key={label} label={label} value={formatAmount(amount)} />
            ),
        )}
      </dl>
      <div class="actions">
        <button type="button" onClick={useDialog().closeDialog}>
          Close
        </button>
      </div>
    </div>
  );
}

type StatementLoader = (query: {
  cursor: string | undefined;
  limit: number;
}) => Promise<Page<Statement>>;

/** One organization's statements, with their lines and a CSV export. */
export function Statements({ loadPage }: { loadPage: StatementLoader }) {
  const formatAmount = useAmountFormatter();
  const pages = usePagedQuery(
    "statements",
    (cursor) => loadPage({ cursor, limit: 6 }),
    [],
    SLOW_POLL_INTERVAL_MS,
  );
  async function* listStatements() {
    let cursor: string | undefined;
    do {
      const page = await loadPage({ cursor, limit: 100 });
      yield* page.data;
      cursor = page.next_cursor ?? undefined;
    } while (cursor);
  }
  const exportStatements = (values: FormValues) =>
    values.getText("rows") === "lines"
      ? downloadCsv(
          "statement-lines.csv",
          listStatementLines(listStatements()),
          STATEMENT_LINE_COLUMNS,
        )
      : downloadCsv("statements.csv", listStatements(), STATEMENT_COLUMNS);
  const exportAction = (
    <Action
      label="Export CSV"
      title="Export statements"
      submit="Download"
      runAction={exportStatements}
    >
      <Field
        name="rows"
        label="One row for each"
        choices={[
          ["statements", "Statement"],
          ["lines", "Endpoint of each statement"],
        ]}
      />
    </Action>
  );
  return (
    <Card title="Statements" actions={exportAction}>
      <PagedTable
        pages={pages}
        empty="No statements yet."
        columns={{
          Statement: ({ id, status }) => (
            <span>
              {id} <Badge tone={status === "open" ? "good" : "plain"}>{status}</Badge>
            </span>
          ),
          From: (statement) => formatDateTime(statement.period_start),
          To: (statement) => formatDateTime(statement.period_end),
          ">Total": (statement) => formatAmount(statement.total),
          ">Amount due": (statement) => formatAmount(statement.amount_due),
          ">": (statement) => (
            <DialogButton label="Lines" title={`Statement ${statement.id}`} variant="link" isWide>
              <StatementDetails statement={statement} />
            </DialogButton>
          ),
        }}
      />
    </Card>
  );
}
