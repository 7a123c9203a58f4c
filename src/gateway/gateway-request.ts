import type { Permit } from "../capacity/client/permit.ts";
import type { SuppliedIdentity } from "../database/supplied-caller.ts";
import type { ChunkReader } from "../http/bodies.ts";
import type { ResponseData } from "../http/response-data.ts";
import { RequestContext, type WeirContext } from "./context.ts";
import { type Credential, extractCredentials } from "./identity/credentials.ts";
import { Upload } from "./proxy/upload.ts";
import { type LoggedRequest, logRequest } from "./steps/log-request.ts";

/** Set by an app that authenticates callers itself. It runs the app's `identify` only once. */
export type IdentityProvider = () => Promise<SuppliedIdentity | undefined>;

/** The classification of a request, from `classify` or in the body of `POST /check`. */
export interface Classification {
  /** The id of the endpoint that replaces the one that the method and path match. */
  endpoint?: string | undefined;
  /** Replaces the endpoint's cost, and multiplies a flat price. */
  cost?: number | undefined;
  /** The end user, for `per: user` limits. */
  user?: string | undefined;
}

/** Callbacks into the application that embeds the gateway. */
export interface AppHooks {
  supplyIdentity?: IdentityProvider | undefined;
  supplyClassification?: (() => Promise<Classification | undefined>) | undefined;
}

/**
 * An incoming customer request. Pipeline steps return their results instead of storing them here.
 */
export class GatewayRequest extends RequestContext {
  readonly method = this.request.method;
  /** `path` and `query` are as received, without the `?` separator. `target` is both, with it. */
  readonly path: string;
  readonly query: string;
  readonly target: string;
  readonly supplyIdentity: IdentityProvider | undefined;
  readonly supplyClassification: AppHooks["supplyClassification"];
  /** The application's classification, once supplied. `identifyRequestByHeaders` reads it. */
  classification: Classification | undefined;
  /** The values of `_method` in a form body. Undefined until the body has been searched. */
  formMethods: string[] | undefined;
  logEntry: LoggedRequest["logEntry"];
  settlement: LoggedRequest["settlement"];
  /** Set once the request may use an origin that has a capacity. */
  capacityPermit: Permit | undefined;
  /** The pending response of an origin request that Weir has stopped waiting for. */
  abandonedResponse: Promise<unknown> | undefined;
  #upload: Upload | undefined;
  #endKeepAlive: (() => void) | undefined;
  #credentials: Credential[] | undefined;

  constructor(honoContext: WeirContext, hooks?: AppHooks) {
    super(honoContext);
    this.supplyIdentity = hooks?.supplyIdentity;
    this.supplyClassification = hooks?.supplyClassification;
    this.target = this.url.slice(this.gatewayOrigin.length);
    const queryStart = this.target.indexOf("?");
    this.path = queryStart < 0 ? this.target : this.target.slice(0, queryStart);
    this.query = this.target.slice(this.path.length + 1);
  }

  /**
   * Whether another server handles the request, so that Weir receives neither its body nor its
   * response.
   */
  get isDelegated(): boolean {
    return false;
  }

  /** Whether the origin may resolve the path to something other than `path`. */
  get hasAmbiguousPath(): boolean {
    return false;
  }

  /** The request's credentials, in the order of API_KEY_FROM. */
  get credentials(): Credential[] {
    this.#credentials ??= extractCredentials(this.headers, this.query, this.settings.keySources);
    return this.#credentials;
  }

  /** Returns the request target with its query replaced by `query`. */
  buildTarget(query: string): string {
    if (query === this.query) return this.target;
    return query ? `${this.path}?${query}` : this.path;
  }

  /** Undefined for a request with no body. Throws for a body that cannot be forwarded. */
  get upload(): Upload | undefined {
    this.#upload ??= Upload.fromRequest(this);
    return this.#upload;
  }

  protected override getOpenReader(): ChunkReader | undefined {
    return this.#upload?.getUnsentReader();
  }

  /** Logs a request that ended before its caller and endpoint were recorded. */
  ensureLogged(response: ResponseData): void {
    if (this.logEntry === undefined && this.hasIsolate) logRequest(this, response);
  }

  override sendResponse(response: ResponseData): Response {
    this.ensureLogged(response);
    return super.sendResponse(response);
  }

  /** Releases any buffered part of the body that has not been forwarded. */
  releaseUpload(): void {
    this.#upload?.releaseBuffer();
  }

  /**
   * A client disconnect cancels the handler. A request that reserves anything calls this first, so
   * that it runs until `endKeepAlive` and settles its reservations.
   */
  keepAliveAfterDisconnect(): void {
    if (this.#endKeepAlive) return;
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#endKeepAlive = resolve;
    this.background.waitUntil(promise);
  }

  endKeepAlive(): void {
    this.#endKeepAlive?.();
  }
}
