// Leaves a worker with the language's own globals, as a job has on a node. The sandbox's policy is what closes the
// network; this makes a job fail alike in both places, and hides the classes through which it could reach the port.

const LANGUAGE = new Set(
  `globalThis undefined NaN Infinity eval isFinite isNaN parseFloat parseInt escape unescape
  decodeURI decodeURIComponent encodeURI encodeURIComponent atob btoa performance queueMicrotask
  Object Function Array Boolean Number BigInt String Symbol Date RegExp Math JSON Reflect Proxy Promise Iterator
  Map Set WeakMap WeakSet WeakRef FinalizationRegistry DisposableStack AsyncDisposableStack
  Error AggregateError EvalError RangeError ReferenceError SuppressedError SyntaxError TypeError URIError DOMException
  ArrayBuffer SharedArrayBuffer Atomics DataView Int8Array Uint8Array Uint8ClampedArray Int16Array Uint16Array
  Int32Array Uint32Array BigInt64Array BigUint64Array Float16Array Float32Array Float64Array`.split(/\s+/),
);

export function confine() {
  for (let scope = globalThis; scope !== Object.prototype; scope = Object.getPrototypeOf(scope)) {
    for (const name of Object.getOwnPropertyNames(scope)) {
      if (!LANGUAGE.has(name)) Reflect.deleteProperty(scope, name);
    }
  }
}
