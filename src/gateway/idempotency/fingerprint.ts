import { IDEMPOTENCY_LIMITS } from "../../account/bounds.ts";
import type { IdempotencyClaim } from "../../account/messages.ts";
import { concatChunks } from "../../http/bodies.ts";
import { WeirError } from "../../http/failure.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import type { Upload, UploadObserver } from "../proxy/upload.ts";
import { BoundaryReplacer } from "./boundary.ts";

interface FingerprintedRequest {
  context: GatewayRequest;
  /** The path and query, without any API key. */
  target: string;
  upload: Upload | undefined;
}

/** Body bytes read before the key is claimed. The rest is hashed while streaming. */
const HEAD_BYTES = 256 * 1024;

/** Must be less than `FINISH_GRACE_MS`, or the hold expires before its commit. */
const UPLOAD_FINISH_TIMEOUT_MS = 1500;

const encoder = new TextEncoder();

const createPayloadTooLargeError = () =>
  new WeirError({
    code: "payload_too_large",
    detail: `A request with an Idempotency-Key may have a body of at most ${IDEMPOTENCY_LIMITS.maxRequestBytes} bytes.`,
  });

/** The first `HEAD_BYTES` of a body and, if it is longer, a hash of the whole body. */
class BodyDigest {
  /** Set once a body longer than `HEAD_BYTES` has ended. */
  hash: string | undefined;
  readonly #head: Uint8Array[] = [];
  #byteCount = 0;
  #hashState: { digest: Promise<ArrayBuffer>; writer: WritableStreamDefaultWriter } | undefined;

  get isLongerThanHead(): boolean {
    return this.#byteCount > HEAD_BYTES;
  }

  async addChunk(chunk: Uint8Array): Promise<void> {
    if (!this.#hashState) this.#head.push(chunk);
    this.#byteCount += chunk.byteLength;
    if (this.#hashState) return this.#hashState.writer.write(chunk);
    if (!this.isLongerThanHead) return;
    const stream = new crypto.DigestStream("SHA-256");
    stream.digest.catch(() => {});
    this.#hashState = { digest: stream.digest, writer: stream.getWriter() };
    await this.#hashState.writer.write(concatChunks(this.#head));
  }

  async finishHash(): Promise<void> {
    if (!this.#hashState) return;
    await this.#hashState.writer.close();
    this.hash = new Uint8Array(await this.#hashState.digest).toHex();
  }

  /** Hashes the method, path, query and the first `HEAD_BYTES` of the body. */
  async computeFingerprint({ context, target }: FingerprintedRequest): Promise<string> {
    const requestLine = encoder.encode(`${context.method} ${target} ${this.isLongerThanHead}\n`);
    const head = concatChunks(this.#head.splice(0)).subarray(0, HEAD_BYTES);
    const digest = await crypto.subtle.digest("SHA-256", concatChunks([requestLine, head]));
    return new Uint8Array(digest).toHex();
  }
}

/** Distinguishes different requests that use the same Idempotency-Key. */
export class Fingerprint implements UploadObserver {
  readonly #originRequest: FingerprintedRequest;
  readonly #upload: Upload | undefined;
  readonly #rawDigest = new BodyDigest();
  readonly #multipart: { replacer: BoundaryReplacer; digest: BodyDigest } | undefined;
  #byteCount = 0;
  #expectedHash: string | null | undefined;

  constructor(originRequest: FingerprintedRequest) {
    this.#originRequest = originRequest;
    this.#upload = originRequest.upload;
    const { context } = originRequest;
    const replacer = BoundaryReplacer.createForContentType(context.headers.get("Content-Type"));
    this.#multipart = replacer && { replacer, digest: new BodyDigest() };
  }

  /** The hash of a body longer than `HEAD_BYTES`, once it has been fully read. */
  getBodyHash(): string | undefined {
    return this.#getPrimaryDigest().hash;
  }

  /** Reads the first `HEAD_BYTES` of the body and returns the fingerprints. */
  async computeFingerprints(): Promise<Pick<IdempotencyClaim, "fingerprint" | "rawFingerprint">> {
    if (Number(this.#upload?.length) > IDEMPOTENCY_LIMITS.maxRequestBytes)
      throw createPayloadTooLargeError();
    this.#upload?.addObserver(this);
    await this.#upload?.bufferUntil(
      () => this.#rawDigest.isLongerThanHead && this.#getPrimaryDigest().isLongerThanHead,
    );
    const fingerprint = await this.#getPrimaryDigest().computeFingerprint(this.#originRequest);
    if (!this.#multipart) return { fingerprint };
    return {
      fingerprint,
      rawFingerprint: await this.#rawDigest.computeFingerprint(this.#originRequest),
    };
  }

  /**
   * For a rerun: the upload is aborted before its last chunk unless it matches the first run's
   * `hash`.
   */
  setExpectedHash(hash: string | null | undefined): void {
    this.#expectedHash = hash;
    if (!this.#upload?.isStreaming) this.#assertExpectedHash();
  }

  /**
   * For a retry that is not forwarded. Throws if the full body does not match the first request's
   * `hash`.
   */
  async verifyBodyHash(hash: string | null | undefined): Promise<void> {
    this.setExpectedHash(hash);
    if (hash && this.#upload?.isStreaming) await this.#upload.drainRemainder();
  }

  /**
   * Whether the body is fully hashed. Otherwise a retry cannot be compared, and the response must
   * not be stored.
   */
  async waitForBodyHash(): Promise<boolean> {
    if (!this.#getPrimaryDigest().isLongerThanHead || this.getBodyHash()) return true;
    await this.#upload?.finishReading(UPLOAD_FINISH_TIMEOUT_MS);
    return this.getBodyHash() !== undefined;
  }

  async addChunk(chunk: Uint8Array): Promise<void> {
    this.#byteCount += chunk.byteLength;
    if (this.#byteCount > IDEMPOTENCY_LIMITS.maxRequestBytes) throw createPayloadTooLargeError();
    await this.#rawDigest.addChunk(chunk);
    await this.#multipart?.digest.addChunk(this.#multipart.replacer.rewriteChunk(chunk));
  }

  async handleEnd(): Promise<void> {
    await this.#rawDigest.finishHash();
    await this.#multipart?.digest.addChunk(this.#multipart.replacer.flushPendingBytes());
    await this.#multipart?.digest.finishHash();
    this.#assertExpectedHash();
  }

  #getPrimaryDigest(): BodyDigest {
    return this.#multipart?.digest ?? this.#rawDigest;
  }

  #assertExpectedHash(): void {
    const expected = this.#expectedHash;
    if (!expected || expected === this.getBodyHash() || expected === this.#rawDigest.hash) return;
    throw new WeirError({ code: "idempotency_key_reused" });
  }
}
