import type { Metrics, RunOptions } from "./comparison.ts";
import type { BenchmarkSetup } from "./testbed.ts";

export interface Check {
  label: string;
  value: number;
  min?: number;
  max?: number;
}

export interface BenchmarkResult {
  scores?: Record<string, Metrics>;
  checks: Check[];
}

export interface BenchmarkCase {
  title: string;
  runBenchmark(setup: BenchmarkSetup, runOptions: RunOptions): Promise<BenchmarkResult>;
}
