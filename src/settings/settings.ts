import type { Branding } from "../api/portal.ts";
import { parseCorsOrigin } from "../http/cors-origins.ts";
import type { ErrorFormat } from "../http/error-response.ts";
import { DEFAULT_KEY_SOURCES, type KeySource, parseKeySource } from "../http/key-sources.ts";
import type { HeaderWindow } from "../http/limit-headers.ts";
import { BOUNDS } from "../policy/bounds.ts";
import { createSettingError, parseHttpUrl, SettingsReader } from "./settings-reader.ts";

const SETTING_NAMES = [
  "ORIGIN_URL",
  "ADMIN_TOKEN",
  "ORIGIN_SECRET",
  "ERROR_FORMAT",
  "HEADER_WINDOW",
  "DOCS_URL",
  "UI_URL",
  "ORIGIN_TIMEOUT_SECONDS",
  "UPLOAD_TIMEOUT_SECONDS",
  "ORIGIN_DEDUPLICATES",
  "REPLAY_TO",
  "UNLISTED_PATHS",
  "CORS_ORIGINS",
  "API_KEY_FROM",
  "JWT_JWKS_URL",
  "JWT_ISSUER",
  "JWT_AUDIENCE",
  "JWT_AUDIENCE_CLAIM",
  "END_USER_HEADER",
  "JWT_ORG_CLAIM",
  "JWT_PLAN",
  "FORWARD_API_KEY",
  "ENFORCEMENT",
  "LIMITER_OUTAGE",
  "LEASES",
  "WEBHOOK_URL",
  "WEBHOOK_SECRET",
  "HOLD_EXPIRY_SECONDS",
  "RECHARGE_COOLDOWN_SECONDS",
  "USAGE_RETENTION_DAYS",
  "REQUEST_LOG_RETENTION_DAYS",
  "LEDGER_ENTRIES_AT_HAND",
  "CURRENCY",
  "PORTAL_NAME",
  "PORTAL_LOGO_URL",
  "PORTAL_COLOR",
  "OBJECT_JURISDICTION",
] as const;

type SettingName = (typeof SETTING_NAMES)[number] | `ORIGIN_${string}_${"URL" | "SECRET"}`;

/** wrangler.toml can give a variable as a string, a number or a boolean. */
export type Variables = Partial<Record<SettingName, unknown>>;

export interface JwtSettings {
  jwksUrl: string;
  issuer: string;
  audience: string;
  audienceClaim: string;
  /** A claim's name, or a dotted path into nested claims. */
  orgClaim: string;
  /** The plan assigned to a new organization. */
  plan: string | undefined;
}

export interface Settings {
  /** Has no trailing slash. */
  originUrl: string | undefined;
  /** Additional origins, keyed by the name in an endpoint's `origin`. */
  origins: Map<string, { url: string | undefined; secret: string | undefined }>;
  keySources: KeySource[];
  endUserHeader: string;
  jwt: JwtSettings | undefined;
  adminToken: string | undefined;
  originSecret: string | undefined;
  errorFormat: ErrorFormat;
  headerWindow: HeaderWindow;
  docsUrl: string | undefined;
  /** The origin of `UI_URL`, which serves the console and the portal and proxies nothing. */
  uiOrigin: string | undefined;
  originTimeoutMs: number;
  uploadTimeoutMs: number;
  originDeduplicates: boolean;
  replayTo: "user" | "organization";
  unlistedPaths: "forward" | "not_found" | undefined;
  corsOrigins: string[];
  forwardApiKey: boolean;
  observeOnly: boolean;
  limiterOutage: "local" | "closed";
  leases: boolean;
  webhook: { url: string; secrets: string[] } | undefined;
  holdExpiryMs: number;
  rechargeCooldownMs: number;
  usageRetentionDays: number;
  /** 0 disables the request log. */
  requestLogRetentionDays: number;
  maxLiveLedgerEntries: number;
  currency: string;
  portalBranding: Branding;
}

const DAY_SECONDS = 86_400;
const WEBHOOK_SECRET_PATTERN =
  /^(?:whsec_)?(?:[A-Za-z0-9+/]{4}){8,}(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$/;

type Reader = SettingsReader<SettingName>;

const NAMED_ORIGIN_PATTERN = /^ORIGIN_([A-Z][A-Z0-9_]*)_(?:URL|SECRET)$/;

export const isSettingName = (name: string) =>
  NAMED_ORIGIN_PATTERN.test(name) || SETTING_NAMES.some((settingName) => settingName === name);

function readOrigins(reader: Reader, variables: Variables): Settings["origins"] {
  const names = Object.keys(variables).flatMap(
    (name) => NAMED_ORIGIN_PATTERN.exec(name)?.[1] ?? [],
  );
  return new Map(
    names.map((name) => [
      name.toLowerCase(),
      {
        url: reader.readBaseUrl(`ORIGIN_${name}_URL`),
        secret: reader.readSecret(`ORIGIN_${name}_SECRET`),
      },
    ]),
  );
}

function readJwtSettings(reader: Reader): JwtSettings | undefined {
  const names = ["JWT_JWKS_URL", "JWT_ISSUER", "JWT_AUDIENCE"] as const;
  const [jwksUrl, issuer, audience] = names.map((name) => reader.readString(name));
  const [orgClaim, plan] = [reader.readString("JWT_ORG_CLAIM"), reader.readString("JWT_PLAN")];
  if (!(jwksUrl || issuer || audience || orgClaim || plan)) return undefined;
  if (!jwksUrl || !issuer || !audience) {
    const missingName = names.find((name) => !reader.readString(name)) ?? "JWT_JWKS_URL";
    throw createSettingError(
      missingName,
      `set: JWT authentication requires all of ${names.join(", ")}`,
    );
  }
  if (!parseHttpUrl(jwksUrl))
    throw createSettingError("JWT_JWKS_URL", "an http or https URL with no credentials");
  const audienceClaim = reader.readString("JWT_AUDIENCE_CLAIM") ?? "aud";
  return { jwksUrl, issuer, audience, audienceClaim, orgClaim: orgClaim ?? "sub", plan };
}

function readEndUserHeader(reader: Reader): string {
  const name = reader.readString("END_USER_HEADER") ?? "X-End-User-Id";
  if (/^[\w-]+$/.test(name)) return name;
  throw createSettingError("END_USER_HEADER", "a header name, such as X-End-User-Id");
}

function readKeySources(reader: Reader): KeySource[] {
  const validEntries = "bearer, basic, authorization, header:NAME, query:NAME or protocol:PREFIX";
  const sources = reader.readList("API_KEY_FROM", parseKeySource, `some of ${validEntries}`);
  return sources.length > 0 ? sources : DEFAULT_KEY_SOURCES;
}

function readWebhookSettings(reader: Reader): Settings["webhook"] {
  const url = reader.readString("WEBHOOK_URL");
  if (!url) return undefined;
  if (!parseHttpUrl(url))
    throw createSettingError("WEBHOOK_URL", "an http or https URL with no credentials");
  // During a rotation, each webhook is signed with the old secret and the new.
  const secrets = (reader.readString("WEBHOOK_SECRET") ?? "").split(/[\s,]+/);
  if (secrets.every((secret) => WEBHOOK_SECRET_PATTERN.test(secret))) return { url, secrets };
  throw createSettingError(
    "WEBHOOK_SECRET",
    "whsec_ followed by at least 24 bytes in base64, when WEBHOOK_URL is set",
  );
}

function readPortalBranding(reader: Reader): Branding {
  const [logoText, color] = [
    reader.readString("PORTAL_LOGO_URL"),
    reader.readString("PORTAL_COLOR"),
  ];
  const logoUrl = logoText ? parseHttpUrl(logoText) : undefined;
  if (logoText && logoUrl?.protocol !== "https:")
    throw createSettingError("PORTAL_LOGO_URL", "an https URL with no credentials");
  if (color && !/^#[0-9a-f]{6}$/i.test(color))
    throw createSettingError("PORTAL_COLOR", "a hexadecimal colour such as #0b5fff");
  return {
    name: reader.readString("PORTAL_NAME") ?? null,
    logo_url: logoUrl?.href ?? null,
    color: color ?? null,
  };
}

export function readSettings(variables: Variables): Settings {
  const reader: Reader = new SettingsReader(variables);
  const observeOnly = reader.readEnum("ENFORCEMENT", ["enforce", "observe"]) === "observe";
  return {
    originUrl: reader.readBaseUrl("ORIGIN_URL"),
    origins: readOrigins(reader, variables),
    keySources: readKeySources(reader),
    endUserHeader: readEndUserHeader(reader),
    jwt: readJwtSettings(reader),
    adminToken: reader.readSecret("ADMIN_TOKEN"),
    originSecret: reader.readSecret("ORIGIN_SECRET"),
    errorFormat: reader.readEnum("ERROR_FORMAT", ["problem", "envelope"]) ?? "problem",
    headerWindow: reader.readEnum("HEADER_WINDOW", ["sustained", "binding"]) ?? "sustained",
    docsUrl: reader.readBaseUrl("DOCS_URL"),
    uiOrigin: reader.readOrigin("UI_URL"),
    originTimeoutMs: reader.readDurationMs("ORIGIN_TIMEOUT_SECONDS", 25, BOUNDS.timeoutSeconds),
    uploadTimeoutMs: reader.readDurationMs("UPLOAD_TIMEOUT_SECONDS", 30, BOUNDS.timeoutSeconds),
    originDeduplicates: reader.readBoolean("ORIGIN_DEDUPLICATES", false),
    replayTo: reader.readEnum("REPLAY_TO", ["user", "organization"]) ?? "user",
    unlistedPaths: reader.readEnum("UNLISTED_PATHS", ["forward", "not_found"]),
    corsOrigins: reader.readList(
      "CORS_ORIGINS",
      parseCorsOrigin,
      "* or origins such as https://app.example.com",
    ),
    forwardApiKey: reader.readBoolean("FORWARD_API_KEY", false) || observeOnly,
    observeOnly,
    limiterOutage: reader.readEnum("LIMITER_OUTAGE", ["closed", "local"]) ?? "closed",
    leases: reader.readBoolean("LEASES", true),
    webhook: readWebhookSettings(reader),
    holdExpiryMs: reader.readDurationMs("HOLD_EXPIRY_SECONDS", DAY_SECONDS, 30 * DAY_SECONDS),
    rechargeCooldownMs: reader.readDurationMs("RECHARGE_COOLDOWN_SECONDS", 3600, 30 * DAY_SECONDS),
    usageRetentionDays: reader.readInteger("USAGE_RETENTION_DAYS", 90, 3650),
    requestLogRetentionDays: reader.readInteger("REQUEST_LOG_RETENTION_DAYS", 7, 365, 0),
    maxLiveLedgerEntries: reader.readInteger("LEDGER_ENTRIES_AT_HAND", 1_000_000, 20_000_000),
    currency: reader.readString("CURRENCY") ?? "USD",
    portalBranding: readPortalBranding(reader),
  };
}

/**
 * Returns default settings with the configured `ERROR_FORMAT`, for reporting another invalid
 * setting.
 */
export function readFallbackSettings(variables: Variables): Settings {
  const isEnvelope =
    new SettingsReader<SettingName>(variables).readString("ERROR_FORMAT")?.toLowerCase() ===
    "envelope";
  return readSettings(isEnvelope ? { ERROR_FORMAT: "envelope" } : {});
}
