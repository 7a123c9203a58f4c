import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { formatCount, formatDateTime } from "../format.ts";

/** Timestamps in seconds, then the admitted and rejected counts at each timestamp. */
export type Series = [number[], number[], number[]];

const HEIGHT = 220;
const compactFormat = new Intl.NumberFormat(undefined, { notation: "compact" });

/** A bar starts at its timestamp, so the nearest timestamp may belong to the next bar. */
function getHoveredBarIndex(
  plot: uPlot,
  _series: number,
  nearestIndex: number,
  cursorTime: number,
) {
  const isNextBar = (plot.data[0][nearestIndex] ?? 0) > cursorTime;
  return isNextBar ? Math.max(0, nearestIndex - 1) : nearestIndex;
}

export const createColorGetter = (element: HTMLElement, name: string) => () =>
  getComputedStyle(element).getPropertyValue(`--${name}`);

export const createTimeSeries = (): uPlot.Series => ({
  label: "Time (UTC)",
  value: (_, time) => (time ? formatDateTime(new Date(time * 1000).toISOString()) : "–"),
});

/** The size, scales and axes that all charts share. */
export function createBaseOptions(element: HTMLElement): Omit<uPlot.Options, "series"> {
  const axis = {
    stroke: createColorGetter(element, "muted"),
    font: "12px system-ui",
    ticks: { show: false },
  };
  return {
    width: element.clientWidth,
    height: HEIGHT,
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
    scales: {
      x: {
        // Computed from the data: on a redraw, uPlot passes the previous range as min and max.
        range({ data: [times] }) {
          const [start = 0, secondTime = 0] = times;
          return [start, start + times.length * (secondTime - start)];
        },
      },
      y: { range: (_plot, _min, max) => [0, Math.max(5, max * 1.05)] },
    },
    axes: [
      { ...axis, grid: { show: false }, space: 70 },
      {
        ...axis,
        size: 44,
        grid: { stroke: createColorGetter(element, "line"), width: 1 },
        values: (_, ticks) => ticks.map(compactFormat.format),
      },
    ],
  };
}

function createBarOptions(element: HTMLElement): uPlot.Options {
  const createBarSeries = (
    label: string,
    name: string,
    getBarValue: (plot: uPlot, index: number) => number,
  ): uPlot.Series => ({
    label,
    fill: createColorGetter(element, name),
    stroke: createColorGetter(element, name),
    width: 0,
    points: { show: false },
    paths: uPlot.paths.bars?.({ size: [0.7, 40], align: 1 }),
    value: (plot, _value, _series, index) =>
      index === null ? "–" : formatCount(getBarValue(plot, index)),
  });
  const getDataPoint = (plot: uPlot, series: number, index: number) =>
    plot.data[series]?.[index] ?? 0;
  return {
    ...createBaseOptions(element),
    cursor: { y: false, points: { show: false }, drag: { x: false }, dataIdx: getHoveredBarIndex },
    // The total is drawn first, so the part visible above the admitted bar is the rejected count.
    series: [
      createTimeSeries(),
      createBarSeries(
        "Rejected",
        "bad",
        (plot, index) => getDataPoint(plot, 1, index) - getDataPoint(plot, 2, index),
      ),
      createBarSeries("Admitted", "teal", (plot, index) => getDataPoint(plot, 2, index)),
    ],
  };
}

interface PlotProps {
  label: string;
  data: uPlot.AlignedData;
  /** Called on mount, and when the color scheme changes. */
  createOptions(element: HTMLElement): uPlot.Options;
}

export function Plot({ label, data, createOptions }: PlotProps) {
  const element = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const [isDark, setDark] = useState<boolean>();
  useEffect(() => {
    const container = element.current;
    if (!container) return;
    const chart = new uPlot(createOptions(container), data, container);
    plot.current = chart;
    const resizeObserver = new ResizeObserver(() =>
      chart.setSize({ width: container.clientWidth, height: HEIGHT }),
    );
    resizeObserver.observe(container);
    // uPlot resolves CSS variables once, so the chart is recreated for a new color scheme.
    const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");
    const handleSchemeChange = () => setDark(darkSchemeQuery.matches);
    darkSchemeQuery.addEventListener("change", handleSchemeChange);
    return () => {
      darkSchemeQuery.removeEventListener("change", handleSchemeChange);
      resizeObserver.disconnect();
      chart.destroy();
    };
  }, [isDark]);
  useEffect(() => plot.current?.setData(data), [data]);
  return <div class="chart" role="img" aria-label={label} ref={element} />;
}

export function Chart({ series, label }: { series: Series; label: string }) {
  const [times, admitted, rejected] = series;
  const totals = admitted.map((admittedCount, index) => admittedCount + (rejected[index] ?? 0));
  return <Plot label={label} data={[times, totals, admitted]} createOptions={createBarOptions} />;
}
