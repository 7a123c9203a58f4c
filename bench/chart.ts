export interface Bar {
  title: string;
  weir: number;
  peer: number;
}

const WIDTH = 720;
const BAR_WIDTH = 560;
const GROUP_HEIGHT = 68;

/** Renders an SVG chart of requests per second in each case, for Weir and for the peer. */
export function renderChart(bars: Bar[]): string {
  const maxRate = Math.max(...bars.map(({ weir }) => weir));
  const renderBar = (name: string, rate: number, color: string, y: number) => {
    const width = Math.round((rate / maxRate) * BAR_WIDTH);
    const label = `${name} ${rate.toLocaleString("en", { maximumSignificantDigits: 3 })}/s`;
    return `<rect x="16" y="${y}" width="${width}" height="16" fill="${color}"/><text x="${width + 22}" y="${y + 13}">${label}</text>`;
  };
  const groups = bars.map(({ title, weir, peer }, index) => {
    const y = 24 + index * GROUP_HEIGHT;
    return `<text x="16" y="${y}" font-weight="bold">${title}</text>${renderBar("Weir", weir, "#0b7285", y + 7)}${renderBar("peer", peer, "#aab4be", y + 26)}`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bars.length * GROUP_HEIGHT + 12}" font-family="sans-serif" font-size="13">
<title>Requests a second, Weir against the peer</title>
<rect width="100%" height="100%" fill="white"/>
${groups.join("\n")}
</svg>
`;
}
