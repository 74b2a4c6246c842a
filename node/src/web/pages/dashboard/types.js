// The shapes of the node's answers, which docs/http.md describes. Nothing loads this at run time.

/**
 * @typedef {{total: number, done: number}} Count
 * @typedef {{at: number, kind: "elected" | "joined" | "lost", name: string}} ClusterEvent
 * @typedef {{task: string, attempt: number, node: string, text: string | null}} Log
 * @typedef {{part: number, offset: number}} Cursor
 * @typedef {{name: string, source: string}} Example
 *
 * @typedef {object} Member
 * @property {string} name
 * @property {string} id
 * @property {string} platform
 * @property {boolean} alive
 * @property {boolean} connected
 * @property {boolean} voter
 * @property {number} slots
 * @property {number} running
 *
 * @typedef {object} Usage
 * @property {number} load
 * @property {number} cores
 * @property {number} memory_used
 * @property {number} memory_total
 * @property {number} disk_free
 * @property {number} disk_total
 * @property {number} blobs
 *
 * @typedef {object} Cluster
 * @property {number} now
 * @property {string | null} cluster
 * @property {string} node
 * @property {string | null} leader
 * @property {number} term
 * @property {number} short
 * @property {Member[]} nodes
 * @property {{address: string, reason: string, remedy: string}[]} strangers
 * @property {{name: string, node: string, slots: number, running: number}[]} volunteers
 * @property {Record<string, Usage | undefined>} usage
 * @property {ClusterEvent[]} events
 * @property {string | null} worker
 * @property {boolean} shared
 *
 * @typedef {object} Attempt
 * @property {string} task
 * @property {string} node
 * @property {"running" | "done" | "failed" | "lost" | "cancelled"} state
 * @property {number} start
 * @property {number | null} end
 * @property {string | null} error
 *
 * @typedef {object} Job
 * @property {string} id
 * @property {string} name
 * @property {"queued" | "running" | "done" | "failed" | "cancelled"} state
 * @property {number} start
 * @property {number | null} end
 * @property {Count} maps
 * @property {Count} reduces
 * @property {Count} input
 * @property {Record<string, number>} counters
 * @property {string | null} waiting
 * @property {string | null} quiet
 * @property {string | null} error
 * @property {string[]} sitting_out
 * @property {number} logs
 *
 * @typedef {object} JobDetail
 * @property {number} now
 * @property {Job & {attempts: Attempt[]}} job
 * @property {number} attempts
 * @property {number} step
 * @property {{node: string, finished: number[]}[]} lanes
 * @property {ClusterEvent[]} events
 *
 * @typedef {object} Page What the router gives to a page.
 * @property {(...content: import("./dom.js").Content[]) => void} show Does nothing once the page has been left.
 * @property {(title: string) => void} entitle
 * @property {AbortSignal} signal Fires when the page is left.
 */

export {};
