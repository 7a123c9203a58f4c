import { uniformFloat64 } from "pure-rand/distribution/uniformFloat64";
import { xoroshiro128plus } from "pure-rand/generator/xoroshiro128plus";

export function createRandom(seed) {
  const generator = xoroshiro128plus(seed);
  // Consecutive seeds produce correlated initial outputs, so jump ahead.
  generator.jump();
  const nextFloat = () => uniformFloat64(generator);
  const nextInteger = (min, max) => min + Math.floor(nextFloat() * (max - min + 1));
  return {
    nextFloat,
    nextInteger,
    nextBoolean: (probability) => nextFloat() < probability,
    pickItem: (choices) => choices[nextInteger(0, choices.length - 1)],
  };
}
