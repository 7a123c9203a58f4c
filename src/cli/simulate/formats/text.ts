/** Logs with a fixed layout: nginx and Apache, AWS load balancers, and HAProxy. */
import { type FieldNames, type LineParser, requireFieldIndexes } from "./fields.ts";

interface TextFormat {
  prefix: string;
  /** The pattern is matched only if one of its fields is needed. */
  suffix: string;
  /** The name of each capture group, first of `prefix` and then of `suffix`. */
  prefixFields: string[];
  suffixFields: string[];
}

const QUOTED_FIELD = String.raw`"([^"\\]*(?:\\.[^"\\]*)*)"`;
const REQUEST_START = String.raw`"([A-Za-z-]+) +([^\s"]+)[^"]*`;

const TEXT_FORMATS: TextFormat[] = [
  // Common and combined, with or without a virtual host before and X-Forwarded-For after.
  {
    prefix: String.raw`^(?:(\S+) +)??"?([^\s,]+)(?:(?:, ?[^\s,]+)+(?: [\d.]+)?)? +\S+ +(\S+|(?<= - )[^[]+?) +\[([^\]]+)\] +${REQUEST_START}"(?=(?: +(\d{3}))?)`,
    suffix: String.raw` +\S+ +\S+(?: +${QUOTED_FIELD} +${QUOTED_FIELD}(?: +${QUOTED_FIELD})?)?`,
    prefixFields: ["host", "address", "user", "time", "method", "path", "status"],
    suffixFields: ["referer", "agent", "forwarded_for"],
  },
  // Application and Classic Load Balancer.
  {
    prefix: String.raw`^(?:[a-z2]+ +)?(\d{4}-\S+Z) +\S+ +(\S+):\d+ +\S+(?: +[\d.-]+){3} +(\S+)(?: +[\d-]+){3} +"([A-Za-z]+) +([^\s"]+)[^"]*"`,
    suffix: ` +${QUOTED_FIELD}`,
    prefixFields: ["time", "address", "status", "method", "path"],
    suffixFields: ["agent"],
  },
  // HAProxy's HTTP format, after any syslog header. It truncates a long line inside the request.
  {
    prefix: String.raw`(?:^|\s)(\S+):\d+ +\[(\d\d/\w{3}/[^\]]+)\] +(\S+) +(\S+/\S+) +(?:\S+ +)??[\d/+-]+ +(-?\d+) [^"{]*(?:\{([^}]*)\}[^"]*)?${REQUEST_START}`,
    suffix: "",
    prefixFields: [
      "address",
      "time",
      "frontend",
      "server",
      "status",
      "request_headers",
      "method",
      "path",
    ],
    suffixFields: [],
  },
];

export function createTextParser(line: string, fieldOverrides: FieldNames): LineParser | undefined {
  const format = TEXT_FORMATS.find(({ prefix }) => new RegExp(prefix).test(line));
  if (!format) return undefined;
  const { prefix, suffix, prefixFields, suffixFields } = format;
  const groups = requireFieldIndexes([...prefixFields, ...suffixFields], fieldOverrides).map(
    (fieldIndex) => fieldIndex + 1,
  );
  const [time = 0, caller = 0, method = 0, target = 0, user = 0, ip = 0, status = 0] = groups;
  const pattern = new RegExp(Math.max(...groups) > prefixFields.length ? prefix + suffix : prefix);
  return (logLine) => {
    const match = pattern.exec(logLine);
    if (!match) return undefined;
    const userId = user > 0 ? match[user] : undefined;
    return [
      match[time],
      match[caller],
      match[method],
      match[target],
      userId,
      match[ip],
      match[status],
    ];
  };
}
