import type uPlot from "uplot";
import { createBaseOptions, createColorGetter, createTimeSeries, Plot } from "./chart.tsx";

/** CSS variables, in the order of a chart's lines. */
const LINE_COLORS = ["muted", "bad", "teal", "warn", "violet", "good"];

export const MAX_LINE_COUNT = LINE_COLORS.length;

interface LineChartProps {
  label: string;
  /** In seconds. */
  times: number[];
  /** A null value leaves a gap. The first line is dashed. */
  lines: { label: string; values: (number | null)[] }[];
  formatValue(value: number): string;
}

export function LineChart({ label, times, lines, formatValue }: LineChartProps) {
  const createOptions = (element: HTMLElement): uPlot.Options => ({
    ...createBaseOptions(element),
    cursor: { y: false, drag: { x: false }, sync: { key: "line-charts", scales: ["x", null] } },
    series: [
      createTimeSeries(),
      ...lines.map((line, index): uPlot.Series => {
        const getColor = createColorGetter(element, LINE_COLORS[index] ?? "muted");
        return {
          label: line.label,
          stroke: getColor,
          width: 1.5,
          dash: index === 0 ? [3, 3] : [],
          // A value between two gaps has no line, so it needs a point.
          points: {
            show: false,
            fill: getColor,
            filter: ({ data }, series) => listIsolatedIndexes([...(data[series] ?? [])]),
          },
          value: (_, value) => (value === null ? "–" : formatValue(value)),
        };
      }),
    ],
  });
  return (
    <Plot
      key={JSON.stringify(lines.map((line) => line.label))}
      label={label}
      createOptions={createOptions}
      data={[times, ...lines.map((line) => line.values)]}
    />
  );
}

function listIsolatedIndexes(values: unknown[]): number[] {
  const hasValue = (index: number) => typeof values[index] === "number";
  return [...values.keys()].filter(
    (index) => hasValue(index) && !hasValue(index - 1) && !hasValue(index + 1),
  );
}
