// Types for JavaScript jobs. Copy this file beside a job, and annotate a hook for an editor to check it:
//
//   /** @type {import("./mr-node").Mapper} */
//   export function map(lineNumber, line, emit, task) {}

export type Key = string | number | bigint | boolean | readonly Key[];
export type Value = Key | null | readonly Value[] | { readonly [name: string]: Value };

/** With `--csv`, a row by column name. */
export type Row = Record<string, string>;

/** Copies a pair out of the job. With no value, the output line is the key alone. */
export type Emit<K = Key, V = Value> = (key: K, value?: V) => void;

export interface Task {
  /** In `map` and `read`, the input's path as the user typed it. */
  readonly file: string | undefined;
  /** What was given with `-p NAME=VALUE`. */
  readonly params: Readonly<Record<string, string | undefined>>;
  /** The text of a file that was shipped with `--file`. */
  sideFile(name: string): string;
  /** Adds a whole number to a counter. */
  count(name: string, n?: number): void;
}

/** `map`. It gets a line, a `Row`, or a pair that `read` emitted. */
export type Mapper<Record = string, At = number> = (lineNumber: At, line: Record, emit: Emit, task: Task) => void;

/** `reduce` or `combine`. With `streamValues`, `Values` is `IterableIterator<V>`. */
export type Reducer<K = Key, V = Value, Values = V[]> = (key: K, values: Values, emit: Emit, task: Task) => void;

/** What `reduce` and `combine` may be in place of a function. */
export type Fold = "sum" | "min" | "max";

/** `partition`: a whole number from 0 to `reducers - 1`. */
export type Partitioner<K = Key> = (key: K, reducers: number) => number;

/** `compare`: as for an array's `sort`. */
export type Comparer<K = Key> = (a: K, b: K) => number;

/** `read`: turns a whole file into the pairs that `map` gets. */
export type Reader = (path: string, text: string, emit: (key: unknown, value: unknown) => void, task: Task) => void;

/** `format`: one output line, without its line end. */
export type Formatter<K = Key, V = Value> = (key: K, value: V) => string;
