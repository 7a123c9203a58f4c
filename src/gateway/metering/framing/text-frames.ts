import type { DocumentParser, FrameDecoder } from "./document-parser.ts";
import { ServerSentEventDecoder } from "./server-sent-events.ts";

const BOUNDARY_PATTERNS = {
  events: /(\n\r?\n|\r\r)$/,
  objects: /\n$/,
  array: /\}$/,
};

/**
 * Decodes server-sent events, a JSON array, or one or more JSON objects. Servers label these
 * inconsistently, so the first character selects the format.
 */
export class TextFrameDecoder implements FrameDecoder {
  format: keyof typeof BOUNDARY_PATTERNS | undefined;
  readonly #documents: DocumentParser;
  readonly #decoder = new TextDecoder();
  #events: ServerSentEventDecoder | undefined;
  #suffix = "";

  constructor(documents: DocumentParser) {
    this.#documents = documents;
  }

  get isAtBoundary(): boolean {
    if (!this.format) return true;
    return BOUNDARY_PATTERNS[this.format].test(this.#suffix) && this.#documents.isBetweenDocuments;
  }

  addBytes(bytes: Uint8Array): void {
    this.addText(this.#decoder.decode(bytes, { stream: true }));
  }

  addText(text: string): void {
    if (!this.format) {
      const firstCharacter = /\S/.exec(text)?.[0];
      if (!firstCharacter) return;
      this.format =
        firstCharacter === "{" ? "objects" : firstCharacter === "[" ? "array" : "events";
      if (this.format === "events") this.#events = new ServerSentEventDecoder(this.#documents);
    }
    this.#suffix = (this.#suffix + text.slice(-3)).slice(-3);
    if (this.#events) this.#events.addText(text);
    else this.#documents.addSlice(text);
  }

  endInput(): void {
    this.#events?.endInput();
  }
}
