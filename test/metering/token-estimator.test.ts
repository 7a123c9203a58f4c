import * as fc from "fast-check";
import { expect, it } from "vitest";
import {
  getTextWeight,
  TokenEstimator,
  toTokenCount,
} from "../../src/gateway/metering/token-estimator.ts";

/** Each count is that of OpenAI's `o200k_base` tokenizer. */
it.each([
  ["English", "The council met this morning to discuss road repairs and the water supply.", 14],
  ["Chinese", "傍晚时分，老人沿着河堤慢慢散步，看见几只白鹭掠过水面。", 29],
  ["Hindi", "अधिकारियों ने बताया कि बारिश से पहले सभी नालों की सफाई पूरी कर ली जाएगी।", 22],
  ["Amharic", "የከተማው ምክር ቤት ዛሬ ጠዋት ስለ መንገድ ጥገና ተወያይቷል።", 70],
  ["code", "for (let i = 0; i < rows.length; i++) { sum += rows[i].cost ?? 0; }", 27],
  [
    "base64",
    "8RUSVC/twz3Ts7oMGjIERzOXA8wviGgYytILRwpWRt+aF4tZlP1QbPJk1AQEYoHxh199IxfrNE55iWpxoMzXqg==",
    61,
  ],
])("estimates %s at 1 to 2 times its token count", (_, text, tokenCount) => {
  const ratio = toTokenCount(getTextWeight(text)) / tokenCount;
  expect(ratio).toBeGreaterThanOrEqual(1);
  expect(ratio).toBeLessThan(2);
});

it("gives the same weight for any split of the text", async () => {
  await fc.assert(
    fc.property(fc.array(fc.string({ unit: "binary" })), (slices) => {
      const estimator = new TokenEstimator();
      for (const slice of slices) estimator.addText(slice);
      expect(estimator.weight).toBe(getTextWeight(slices.join("")));
    }),
    { seed: 1 },
  );
});
