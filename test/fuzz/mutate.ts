const TOKENS = [
  ...' \t\r\n\0"\\,:;[]{}/%-.#=',
  "\x1b[",
  "\xff",
  "\xe2\x80\xa8",
  "\\ud800",
  "null",
  "true",
  "[]",
  "{}",
  "-1",
  "1e999",
  "0.5",
  "99999999999999999999",
  '"__proto__"',
  '"constructor"',
];

const JSON_VALUE = /(?<=[:,[])(?:"[^"\\]*"|\d+|null|\[[^[\]]*\]|\{[^{}]*\})/g;

/** Each mutation receives the random generator, the text, and a range of the text. */
const MUTATIONS = [
  (random, text, start) => text.slice(0, start) + random.pickItem(TOKENS) + text.slice(start),
  (random, text, start, end) => text.slice(0, start) + random.pickItem(TOKENS) + text.slice(end),
  (_, text, start, end) => text.slice(0, start) + text.slice(end),
  (_, text, start) => text.slice(0, start),
  (random, text, start) =>
    text.slice(0, start) + String.fromCharCode(random.nextInteger(0, 255)) + text.slice(start + 1),
  // Long repetitions expose backtracking and unbounded recursion.
  (random, text, start, end) =>
    text.slice(0, start) +
    text.slice(start, end).repeat(random.pickItem([2, 2000])) +
    text.slice(end),
  (random, text) => {
    const match = random.pickItem([...text.matchAll(JSON_VALUE)]);
    if (!match) return text;
    const value = random.pickItem(TOKENS.slice(-10));
    return text.slice(0, match.index) + value + text.slice(match.index + match[0].length);
  },
];

/** Returns a copy of `bytes` with one to three random mutations. */
export function mutateBytes(random, bytes) {
  let text = Buffer.from(bytes).toString("latin1");
  for (let count = random.nextInteger(1, 3); count > 0; count--) {
    const start = random.nextInteger(0, text.length);
    text = random.pickItem(MUTATIONS)(random, text, start, start + random.nextInteger(1, 8));
  }
  return Buffer.from(text, "latin1");
}
