import { ModelMeter } from "../../src/gateway/metering/model-meter.ts";
import { ModelRequestReader } from "../../src/gateway/metering/model-request.ts";

export const encodeBody = (body) =>
  body instanceof Uint8Array
    ? body
    : new TextEncoder().encode(typeof body === "string" ? body : JSON.stringify(body));

export function parseModelRequest(meter, path, body) {
  const reader = new ModelRequestReader(meter, path, new Headers());
  reader.addBytes(encodeBody(body));
  return reader.endInput();
}

export const createModelMeter = (meter, path, body = {}) =>
  new ModelMeter(parseModelRequest(meter, path, body));
