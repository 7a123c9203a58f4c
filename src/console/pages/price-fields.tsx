/** A plan's prices as form rows: one per endpoint, model, variant and unit. */

import { describeCondition } from "../../display/format.ts";
import { shadowsVariant } from "../../policy/price-variants.ts";
import { expandPrice } from "../../policy/prices.ts";
import type { Condition, PlanBody, Price, Rate, Variant } from "../../policy/schemas.ts";
import { Field, formatMoneyInput } from "../parts/fields.tsx";
import { FieldError, type FormValues } from "../parts/form-values.ts";
import { UNIT_DATALIST_ID } from "../parts/limit-fields.tsx";
import { parseRows, Rows } from "../parts/rows.tsx";
import { useSession } from "../session.ts";
import { UnitOptions } from "./unit-options.tsx";

/** An empty `model` means all other models, and an empty `unit` means the per-request price. */
interface PriceRow {
  endpoint: string;
  model: string;
  /** Undefined for the rate that applies when no variant matches. */
  when: Condition | undefined;
  unit: string;
  /** Set on each tier of a tiered price but the last. */
  upTo?: number | undefined;
  amount: number;
}

function toPriceRows(endpoint: string, price: Price, model = "", when?: Condition): PriceRow[] {
  const { call, per_million = {}, tiers = [], variants = [], models = {} } = expandPrice(price);
  return [
    ...tiers.map((tier) => ({
      endpoint,
      model,
      when,
      unit: "",
      upTo: tier.up_to,
      amount: tier.call,
    })),
    ...(call === undefined ? [] : [{ endpoint, model, when, unit: "", amount: call }]),
    ...Object.entries(per_million).map(([unit, amount]) => ({
      endpoint,
      model,
      when,
      unit,
      amount,
    })),
    ...variants.flatMap((variant) => toPriceRows(endpoint, variant, model, variant.when)),
    ...Object.entries(models).flatMap(([name, modelPrice]) =>
      toPriceRows(endpoint, modelPrice, name),
    ),
  ];
}

const groupRowsByField = <Value,>(
  rows: PriceRow[],
  field: "endpoint" | "model",
  mapGroup: (rows: PriceRow[]) => Value,
) =>
  Object.fromEntries(
    [...Map.groupBy(rows, (row) => row[field])].map(([name, group]) => [name, mapGroup(group)]),
  );

function toFixedRate(rows: PriceRow[]): Rate {
  const byUnit = rows.filter(({ unit }) => unit).map(({ unit, amount }) => [unit, amount]);
  return { call: rows.find(({ unit }) => !unit)?.amount, per_million: Object.fromEntries(byUnit) };
}

/** Variants keep the order of their rows, except that each precedes any that would shadow it. */
function toRate(rows: PriceRow[]): Rate {
  const variants: Variant[] = [];
  for (const group of Map.groupBy(rows, ({ when }) => JSON.stringify(when)).values()) {
    const when = group[0]?.when;
    if (!when) continue;
    const variant = { when, ...toFixedRate(group) };
    const index = variants.findIndex((earlier) => shadowsVariant(earlier, variant));
    variants.splice(index < 0 ? variants.length : index, 0, variant);
  }
  return { ...toFixedRate(rows.filter(({ when }) => !when)), variants };
}

const CONDITION_TERM = /^(?:(service_tier|speed) *= *([\w-]+)|(input_tokens_above) *= *(\d+))$/;

function parseCondition(values: FormValues, field: string): Condition | undefined {
  const text = values.getText(field);
  if (!text) return undefined;
  const terms = new Map<string, string | number>();
  for (const term of text.split(",")) {
    const [, optionName, value, sizeName, size] = CONDITION_TERM.exec(term.trim()) ?? [];
    const name = optionName ?? sizeName;
    if (!name || terms.has(name))
      throw new FieldError(
        field,
        "must be terms such as service_tier=priority, speed=fast, input_tokens_above=200000",
      );
    terms.set(name, value ?? Number(size));
  }
  return Object.fromEntries([...terms].sort());
}

function toPrice(rows: PriceRow[]): Price {
  if (rows.some(({ upTo }) => upTo !== undefined)) {
    const tierRows = rows.filter(({ model, when, unit }) => !model && !when && !unit);
    const otherRows = rows.filter((row) => !tierRows.includes(row));
    const tiers = tierRows
      .sort((left, right) => (left.upTo ?? Infinity) - (right.upTo ?? Infinity))
      .map(({ upTo, amount }) => ({ up_to: upTo, call: amount }));
    // The admin API rejects `tiers` combined with `models`, with an error that names both.
    return {
      ...(otherRows.length > 0 && { models: groupRowsByField(otherRows, "model", toRate) }),
      tiers,
    };
  }
  const { "": baseRate, ...models } = groupRowsByField(rows, "model", toRate);
  return { ...baseRate, models };
}

export function parsePriceFields(values: FormValues): PlanBody["prices"] {
  const seenPriceKeys = new Set<string>();
  const rows = parseRows(values, "prices", (index): PriceRow => {
    const fieldPrefix = `prices[${index}]`;
    const endpoint = values.getRequiredValue(`${fieldPrefix}.endpoint`);
    const [model, unit] = [
      values.getText(`${fieldPrefix}.model`),
      values.getText(`${fieldPrefix}.unit`),
    ];
    const when = parseCondition(values, `${fieldPrefix}.when`);
    const upTo = values.getOptionalNumber(`${fieldPrefix}.up_to`) ?? undefined;
    const priceKey = JSON.stringify([endpoint, model, when, unit, upTo]);
    if (seenPriceKeys.has(priceKey))
      throw new FieldError(`${fieldPrefix}.endpoint`, "already has a price");
    seenPriceKeys.add(priceKey);
    return { endpoint, model, when, unit, upTo, amount: values.getMoney(`${fieldPrefix}.amount`) };
  });
  return groupRowsByField(rows, "endpoint", toPrice);
}

const formatUpTo = (upTo: number | undefined) => String(upTo ?? "");

const serializePriceRow = ({ when, upTo, amount, ...textFields }: PriceRow) => ({
  ...textFields,
  up_to: formatUpTo(upTo),
  when: when ? describeCondition(when) : "",
  amount: formatMoneyInput(amount),
});

export function PriceFields({ prices = {}, list }: { prices: PlanBody["prices"]; list: string }) {
  const { actor } = useSession();
  const rows = Object.entries(prices).flatMap(([endpoint, price]) => toPriceRows(endpoint, price));
  return (
    <>
      <UnitOptions />
      <Rows
        name="prices"
        legend="Prices"
        itemName="price"
        initial={rows}
        serializeRow={serializePriceRow}
      >
        {(row, index) => (
          <>
            <Field
              name={`prices[${index}].endpoint`}
              label="Endpoint"
              initial={row?.endpoint}
              list={list}
            />
            <Field
              name={`prices[${index}].amount`}
              label={`Price in ${actor.currency}`}
              initial={formatMoneyInput(row?.amount)}
            />
            <Field
              name={`prices[${index}].unit`}
              label="For a million"
              initial={row?.unit}
              list={UNIT_DATALIST_ID}
              hint="A unit. Empty for a request"
            />
            <Field
              name={`prices[${index}].model`}
              label="Model"
              initial={row?.model}
              hint="Empty for any other"
            />
            <Field
              name={`prices[${index}].when`}
              label="When"
              initial={row?.when && describeCondition(row.when)}
              hint="Optional, such as speed=fast"
            />
            <Field
              name={`prices[${index}].up_to`}
              label="Up to request"
              initial={formatUpTo(row?.upTo)}
              hint="For tiers. Empty on the last"
            />
          </>
        )}
      </Rows>
    </>
  );
}
