/** Estimates token counts without a vocabulary, from the script and class of each character. */

/** Weights are integers, so that a sum does not depend on how the text was split. */
export const WEIGHT_PER_TOKEN = 100;

/** Each entry is the first UTF-16 code unit of a range, and the weight of one code unit in it. */
const SCRIPT_WEIGHTS = [
  [0x0080, 100], // Accented Latin letters, which split the surrounding word
  [0x0370, 50], // Greek, Cyrillic, Armenian, Hebrew, Arabic
  [0x0700, 200], // Syriac, Thaana, N'Ko
  [0x0900, 50], // Devanagari, Bengali
  [0x0a00, 75], // Other Indic scripts, Thai
  [0x0e80, 200], // Lao, Tibetan
  [0x1000, 75], // Myanmar, Georgian
  [0x1100, 300], // Scripts that are encoded byte by byte, such as Ethiopic
  [0x1780, 75], // Khmer
  [0x1800, 300],
  [0x1e00, 75], // Vietnamese
  [0x2000, 100], // Punctuation
  [0x2070, 200], // Symbols
  [0x3000, 100], // Kana
  [0x3100, 300],
  [0x4e00, 110], // Common CJK ideographs
  [0xa000, 300],
  [0xac00, 100], // Hangul
  [0xd800, 150], // Surrogates: each emoji has two
  [0xe000, 300],
  [0xff00, 100], // Full-width forms
] as const;

const BLOCK_SHIFT = 4;
const BLOCK_WEIGHTS = new Uint16Array(0x10000 >> BLOCK_SHIFT);
for (const [start, weight] of SCRIPT_WEIGHTS) BLOCK_WEIGHTS.fill(weight, start >> BLOCK_SHIFT);

/** The classes are, in order: space, lowercase, uppercase, digit and symbol. */
const [SPACE, LOWERCASE, SYMBOL] = [0, 1, 4];
const CLASS_COUNT = 5;

const ASCII_CLASSES = Uint8Array.from({ length: 128 }, (_, code) => {
  const index = [/ /, /[a-z]/, /[A-Z]/, /\d/].findIndex((pattern) =>
    pattern.test(String.fromCharCode(code)),
  );
  return index < 0 ? SYMBOL : index;
});

/**
 * The weight of an ASCII character, by the class of the previous character (row) and its own
 * (column). A change of class usually starts a token, so base64 has a high token count.
 */
// biome-ignore format: a matrix
const ASCII_WEIGHTS = Uint8Array.of(
  10, 25, 25, 150, 50,
  25, 25, 120, 110, 80,
  25, 40, 50, 110, 70,
  25, 110, 110, 34, 100,
  25, 40, 50, 100, 45,
);

export class TokenEstimator {
  weight = 0;
  #previousClass = SPACE;

  addText(text: string): void {
    let { weight } = this;
    let previousClass = this.#previousClass;
    for (let index = 0; index < text.length; index++) {
      const code = text.charCodeAt(index);
      const currentClass = code < 128 ? (ASCII_CLASSES[code] as number) : LOWERCASE;
      weight += (
        code < 128
          ? ASCII_WEIGHTS[previousClass * CLASS_COUNT + currentClass]
          : BLOCK_WEIGHTS[code >> BLOCK_SHIFT]
      ) as number;
      previousClass = currentClass;
    }
    this.weight = weight;
    this.#previousClass = previousClass;
  }

  resetWeight(): void {
    this.weight = 0;
    this.#previousClass = SPACE;
  }
}

const sharedEstimator = new TokenEstimator();

export function getTextWeight(text: string): number {
  sharedEstimator.resetWeight();
  sharedEstimator.addText(text);
  return sharedEstimator.weight;
}

export const toTokenCount = (weight: number) => Math.ceil(weight / WEIGHT_PER_TOKEN);
