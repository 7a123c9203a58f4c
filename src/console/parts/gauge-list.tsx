import type { ComponentChildren } from "preact";
import { getParam, setParams } from "../hash-route.ts";

interface CounterUsage {
  used: number;
  limit: number;
}

export const getUtilization = ({ used, limit }: CounterUsage) => (limit > 0 ? used / limit : 0);

/** Renders the `maxCount` most utilized counters in their own order, with a button for the rest. */
export function GaugeList<Counter extends CounterUsage>({
  counters,
  maxCount,
  renderGauge,
}: {
  counters: Counter[];
  maxCount: number;
  renderGauge(counter: Counter): ComponentChildren;
}) {
  const visibleCounters = new Set(
    counters
      .toSorted((a, b) => getUtilization(b) - getUtilization(a))
      .slice(0, getParam("gauges") ? undefined : maxCount),
  );
  return (
    <>
      <ul class="gauges">
        {counters.filter((counter) => visibleCounters.has(counter)).map(renderGauge)}
      </ul>
      {visibleCounters.size < counters.length && (
        <button type="button" class="link text" onClick={() => setParams({ gauges: "all" })}>
          These are the {visibleCounters.size} most used. Show all {counters.length}
        </button>
      )}
    </>
  );
}
