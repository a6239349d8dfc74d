// The first page: how the gateway is doing, and every server with its state and cause.

import { get, poll } from "../api.js";
import { trafficCharts } from "../charts.js";
import { fill, h } from "../dom.js";
import { address, age, clock, count, counted } from "../format.js";
import { badge, card, empty, heading, listing, notice, searchBox, table, tile, worded } from "../parts.js";
import { newVersionNotice } from "./server.js";

/** What needs attention comes first. @type {State[]} */
const ORDER = ["failed", "needs-auth", "blocked", "pending", "connected", "disabled"];

/** @param {Visit} visit */
export async function overview({ signal }) {
  const [lead, tiles, list] = [h("span"), h("div", { class: "tiles" }), h("div")];
  const warning = h("div", { class: "stack" });
  const [charts, filter] = [trafficCharts(), searchBox("Filter servers")];
  /** @type {Server[]} */
  let servers = [];

  function showServers() {
    const wanted = filter.value.trim().toLowerCase();
    const shown = servers.filter(({ name, state }) => `${name} ${state}`.toLowerCase().includes(wanted));
    const withheld = (/** @type {Server} */ server) =>
      server.withheld > 0 && h("span", { class: "muted" }, `${server.withheld} withheld · `);
    fill(
      list,
      shown.length === 0
        ? empty(
            servers.length > 0
              ? "No server matches."
              : worded("No server is configured. `trunkline import` brings in those of your clients."),
          )
        : table(shown, [
            ["Server", ({ name }) => h("a", { href: address("servers", name) }, name), "name"],
            ["State", ({ state }) => badge(state)],
            ["Cause", ({ cause }) => h("span", { class: "clamped muted" }, worded(cause)), "wide"],
            ["Transport", ({ transport }) => transport],
            ["Instances", ({ instances }) => count(instances), "number"],
            ["Tools", (server) => [withheld(server), server.tools === null ? "–" : count(server.tools)], "number"],
          ]),
    );
  }
  filter.addEventListener("input", showServers);

  await poll(signal, async () => {
    /** @type {[Status, Traffic]} */
    const [status, traffic] = await Promise.all([get("status", signal), get("traffic", signal)]);
    const { reload, replica } = status;
    servers = status.servers.toSorted((one, other) => ORDER.indexOf(one.state) - ORDER.indexOf(other.state));
    const reloaded = reload.time && reload.applied && ` · reloaded at ${clock(reload.time)}`;
    fill(
      lead,
      h("code", {}, status.url),
      ` · version ${status.version} · up for ${age(status.uptimeSeconds)}`,
      reloaded,
      replica && ` · only the replica at ${replica.address}, beside ${counted(replica.others.length, "other")}`,
    );
    const refusal = reload.time &&
      !reload.applied &&
      reload.error && [
        h("strong", {}, `The configuration was not reloaded at ${clock(reload.time)}.`),
        " The one before it is still serving.",
        listing("Errors in the configuration", reload.error),
      ];
    fill(
      warning,
      refusal && notice("bad", refusal),
      servers.map(newVersionNotice),
      status.warnings.map((text) => notice("warning", h("strong", {}, "Warning: "), worded(text))),
    );
    fill(tiles, summary(status, traffic));
    charts.show(traffic);
    showServers();
  });
  return [heading("Overview", lead), warning, tiles, charts.element, card("Servers", filter, list)];
}

/**
 * @param {Status} status
 * @param {Traffic} traffic
 */
function summary({ servers, running, waiting }, traffic) {
  const inState = (/** @type {State} */ state) => servers.filter((server) => server.state === state).length;
  const others = ORDER.filter((state) => state !== "connected" && inState(state) > 0);
  const troubles = others.map((state) => `${inState(state)} ${state}`);
  const outdated = servers.filter(({ newVersion }) => newVersion).length;
  if (outdated > 0) troubles.push(`${outdated} on an old version`);
  const sum = (/** @type {"tools" | "withheld"} */ what) =>
    servers.reduce((all, server) => all + (server[what] ?? 0), 0);
  const offering = servers.filter(({ tools }) => tools).length;
  return [
    tile(
      "Servers connected",
      [count(inState("connected")), h("span", {}, ` of ${count(servers.length)}`)],
      troubles.join(", ") || "none needs attention",
    ),
    tile(
      "Tools",
      count(sum("tools")),
      sum("withheld") ? `${sum("withheld")} withheld` : `from ${counted(offering, "server")}`,
      address("tools"),
    ),
    tile("Recent calls", count(traffic.calls), `${count(running)} running now`, address("calls")),
    tile("Waiting for approval", count(waiting), waiting ? "to review" : "nothing to review", address("approvals")),
  ];
}
