// The cluster page: nodes, volunteers and what happened to them lately.

import { h } from "./dom.js";
import { bytes, count, plural, sum } from "./format.js";
import { badge, card, empty, figures, meter, muted, notice, spread, table, when } from "./parts.js";
import { poll } from "./poll.js";

/** @typedef {import("./types.js").Cluster} Cluster */

const HAPPENED = { elected: "was elected leader", joined: "joined", lost: "was lost" };
/** The share of a node's cores, memory or disk from which its bar changes colour. */
const STRAINED = 0.9;

/** @param {import("./types.js").Page} page */
export function clusterPage(page) {
  page.entitle("Cluster");
  poll("/api/cluster", page.signal, (/** @type {Cluster} */ cluster) =>
    page.show(
      spread(h("h1", {}, "Cluster"), lendButton(cluster)),
      summary(cluster),
      warnings(cluster),
      nodes(cluster),
      h("div", { class: "pair", key: "pair" }, volunteers(cluster), events(cluster)),
    ),
  );
}

/** @param {Cluster} cluster */
function summary({ nodes, leader, term, volunteers }) {
  const alive = nodes.filter((node) => node.alive);
  const total = (list, field) => sum(list.map((item) => item[field]));
  const down = nodes.length - alive.length;
  return figures([
    ["Leader", leader ?? "None", `term ${count(term)}`],
    ["Nodes", count(alive.length), down ? `and ${count(down)} down` : plural(total(alive, "voter"), "voter")],
    ["Tasks running", count(total(alive, "running")), `${plural(total(alive, "slots"), "slot")} on nodes`],
    ["Volunteers", count(volunteers.length), plural(total(volunteers, "slots"), "slot")],
  ]);
}

/** @param {Cluster} cluster */
function warnings({ leader, short, strangers }) {
  const leaderless =
    "Jobs wait until a majority of the voters elects one. `mr-node doctor` finds out what is in the way.";
  return [
    !leader && notice("warning", "No leader.", leaderless),
    short > 0 && notice("warning", "Short of copies.", `A second copy is still missing for ${plural(short, "blob")}.`),
    strangers.map(({ address, reason, remedy }) => notice("warning", `A node at ${address}:`, `${reason}\n${remedy}`)),
  ];
}

/** @param {{slots: number, running: number}} worker */
function tasks({ slots, running }) {
  if (!slots && !running) return muted("no slots");
  return meter(h("span", {}, count(running), muted(` of ${plural(slots, "slot")}`)), running, slots);
}

/** @param {import("./types.js").Usage | undefined} usage */
function gauges(usage) {
  if (!usage) return Array(4).fill(muted("–"));
  const { load, cores, memory_used, memory_total, disk_free, disk_total, blobs } = usage;
  const gauge = (value, note, part, whole, title) =>
    meter(h("span", { title }, value, muted(note)), part, whole, part > STRAINED * whole ? "warning" : "");
  return [
    gauge(load.toFixed(2), ` on ${plural(cores, "core")}`, load, cores, "The load average over a minute"),
    gauge(bytes(memory_used), ` of ${bytes(memory_total)}`, memory_used, memory_total),
    gauge(bytes(disk_free), " free", disk_total - disk_free, disk_total, `of ${bytes(disk_total)}`),
    h("span", { class: "small", title: "Input, results and cache" }, bytes(blobs)),
  ];
}

/** @param {Cluster} cluster */
function nodes(cluster) {
  const row = (/** @type {import("./types.js").Member} */ node) => {
    const role = !node.alive ? "down" : node.name === cluster.leader ? "leader" : node.voter ? "voter" : "learner";
    const remark =
      node.name === cluster.node ? " · this node" : node.alive && !node.connected ? " · not connected" : "";
    const name = [h("strong", {}, node.name), h("div", {}, muted(node.platform + remark))];
    const work = node.alive ? [tasks(node), ...gauges(cluster.usage[node.id])] : [muted("–"), ...gauges()];
    return { key: node.id, kind: node.alive ? null : "away", cells: [name, badge(role), ...work] };
  };
  const columns = ["Name", "Role", "Tasks", "Load", "Memory", "Disk", ["Holds", "number"]];
  return card("nodes", "Nodes", null, table("roster", columns, cluster.nodes.map(row)));
}

/** Until it is shared, the volunteers' link is on the node's loopback. @param {Cluster} cluster */
function isOutOfReach({ shared }) {
  return !shared && !/^(localhost|127\.[\d.]+|\[::1\])$/.test(location.hostname);
}

/** @param {Cluster} cluster */
function lendButton({ worker }) {
  const link = { id: "lend", class: "button primary", href: worker, target: "_blank", rel: "noopener noreferrer" };
  return worker && h("a", link, "Lend this browser");
}

/** @param {Cluster} cluster */
function volunteers(cluster) {
  const command = (option) => h("code", {}, `mr-node dashboard ${option}`);
  const reach = isOutOfReach(cluster)
    ? `If this browser is not on ${cluster.node}, it cannot open the volunteers' link yet.`
    : `The volunteers' link works only on ${cluster.node}'s own machine.`;
  const hint = cluster.shared
    ? ["The volunteers' link is open to the LAN. ", command("--unshare"), " closes it."]
    : [`${reach} Run `, command("--share"), " there to open it to the LAN."];
  const rows = cluster.volunteers.map((tab) => ({ cells: [h("strong", {}, tab.name), tab.node, tasks(tab)] }));
  return card(
    "volunteers",
    "Volunteers",
    null,
    rows.length ? table("", ["Name", "Through", "Tasks"], rows) : empty("No browser is lending its cores."),
    h("p", { class: "muted small" }, hint),
  );
}

/** @param {Cluster} cluster */
function events({ events, now }) {
  const item = ({ at, kind, name }) =>
    h("li", { class: kind }, h("span", {}, h("strong", {}, name), ` ${HAPPENED[kind]}`), when(at, now));
  const list = h("ol", { class: "events" }, events.map(item).reverse());
  return card("events", "Recent events", null, events.length ? list : empty("Nothing has happened yet."));
}
