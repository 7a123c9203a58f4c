/**
 * Structured logs, one JSON object per line. Callers pass ids, never secrets, headers or bodies.
 */
type LogFields = Record<string, string | number | undefined>;

const PERIOD_MS = 10_000;
/**
 * The log rate limit applies per event and isolate, because an outage must not flood the log, which
 * is billed per line.
 */
const MAX_LINES_PER_PERIOD = 100;

const eventStats = new Map<string, { period: number; lines: number; skipped: number }>();

/**
 * Writes a rate-limited line. Its `skipped` field counts the event's lines dropped since the
 * previous one.
 */
function writeLogLine(level: "warn" | "error", event: string, getFields: () => LogFields): void {
  const period = Math.floor(Date.now() / PERIOD_MS);
  const stats = eventStats.get(event) ?? { period, lines: 0, skipped: 0 };
  eventStats.set(event, stats);
  if (stats.period !== period) Object.assign(stats, { period, lines: 0 });
  if (stats.lines++ >= MAX_LINES_PER_PERIOD) {
    stats.skipped++;
    return;
  }
  console[level](
    JSON.stringify({ level, event, ...getFields(), skipped: stats.skipped || undefined }),
  );
  stats.skipped = 0;
}

export function logWarning(event: string, fields: LogFields): void {
  writeLogLine("warn", event, () => fields);
}

export function logError(event: string, error: unknown, fields: LogFields): void {
  writeLogLine("error", event, () => ({
    ...fields,
    error: String(error),
    stack: error instanceof Error ? error.stack : undefined,
  }));
}
