/** Lenient accessors for response fields: a value of the wrong type is treated as absent. */
import { isObject, type JsonObject } from "../json-projector.ts";

const EMPTY_OBJECT: JsonObject = Object.freeze({});

export const coerceObject = (value: unknown) => (isObject(value) ? value : EMPTY_OBJECT);

export const coerceObjects = (value: unknown) =>
  Array.isArray(value) ? value.filter(isObject) : [];

export const coerceCount = (value: unknown) =>
  typeof value === "number" && Number.isInteger(value) && value > 0 ? value : 0;

export const coerceString = (value: unknown) =>
  typeof value === "string" && value !== "" ? value : undefined;

export const findObject = (value: unknown) => (isObject(value) ? value : undefined);

export const sumFields = (report: JsonObject, ...fields: string[]) =>
  fields.reduce((sum, field) => sum + coerceCount(report[field]), 0);

/** Sums `countField` over the objects in `items` that satisfy `predicate`. */
export const sumItems = (
  items: unknown,
  countField: string,
  predicate: (item: JsonObject) => boolean = () => true,
) =>
  coerceObjects(items).reduce(
    (sum, item) => sum + (predicate(item) ? coerceCount(item[countField]) : 0),
    0,
  );

export const formatServerSentEvent = (data: JsonObject, eventName?: string) =>
  `${eventName ? `event: ${eventName}\n` : ""}data: ${JSON.stringify(data)}\n\n`;
