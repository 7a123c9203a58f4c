import { createParser } from "eventsource-parser";
import { type DocumentParser, MAX_BUFFERED_LENGTH } from "./document-parser.ts";

const MAX_EVENT_LENGTH = 1024 * 1024;

/**
 * Passes the `data` of each server-sent event to a `DocumentParser`. Long lines are passed in
 * slices.
 */
export class ServerSentEventDecoder {
  readonly #documents: DocumentParser;
  readonly #parser = createParser({
    onEvent: ({ data }) => this.#handleData(data),
    onError: ({ type }): void => {
      if (type === "max-buffer-size-exceeded") this.#parser.reset();
    },
    maxBufferSize: MAX_EVENT_LENGTH,
  });
  #lineLength = 0;
  #isFlushing = false;

  constructor(documents: DocumentParser) {
    this.#documents = documents;
  }

  addText(text: string): void {
    for (let offset = 0; offset < text.length; offset += MAX_BUFFERED_LENGTH) {
      const slice = text.slice(offset, offset + MAX_BUFFERED_LENGTH);
      this.#parser.feed(slice);
      let lineStart = slice.lastIndexOf("\n") + 1;
      if (lineStart < slice.length) lineStart = Math.max(lineStart, slice.lastIndexOf("\r") + 1);
      this.#lineLength = (lineStart > 0 ? 0 : this.#lineLength) + slice.length - lineStart;
      if (this.#lineLength >= MAX_BUFFERED_LENGTH) this.#flushLongLine();
    }
  }

  /** Some servers omit the blank line after their last event. */
  endInput(): void {
    this.#parser.feed("\n\n");
  }

  /**
   * The parser emits only complete events, so terminate the current event and start a continuation.
   */
  #flushLongLine(): void {
    this.#lineLength = 0;
    this.#isFlushing = true;
    this.#parser.feed("\n\n");
    this.#isFlushing = false;
    this.#parser.feed(this.#documents.hasSlices ? "data: " : ":");
  }

  #handleData(data: string): void {
    if (this.#isFlushing) this.#documents.addSlice(data);
    else if (data !== "[DONE]") this.#documents.endEvent(data);
  }
}
