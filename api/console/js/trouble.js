// What an operator should look into: alerts, dead letters, and waits for a parent.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { ago, count, counted, duration, joined, moment } from "./format.js";
import { card, table } from "./parts.js";
import { adjust, link } from "./route.js";

/** @import { Letter, Operations } from "./answers.js" */

/** What stands between backticks is a command. @param {string} text */
const withCommands = (text) => text.split("`").map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));

/** @param {Operations} data */
export function alerts({ status, kafka }) {
  const found = [
    !status.running && "No process is the writer, so nothing is being applied.",
    status.paused && withCommands("The chessboard topics are paused. `talent-sync resume` goes on."),
    kafka === "down" && "This process cannot reach Kafka.",
    status.absentPeers.length && `The cluster is waiting for ${status.absentPeers.join(", ")}.`,
    status.parkedMessages && withCommands(`The broker refused ${counted(status.parkedMessages, "message")}. See \`talent-sync outbox list\`.`),
    ...status.blockers.map(({ pid, user, blockingSeconds }) => `Postgres process ${pid} (${user}) has held up the commit for ${duration(blockingSeconds)}.`),
    ...status.problems.map(({ topic, detail }) => `${topic} ${detail}`),
  ].filter(Boolean);
  return found.length ? html`<ul class="banner" aria-label="Alerts">${found.map((text) => html`<li>${text}</li>`)}</ul>` : nothing;
}

/** @param {Operations} data @param {string | undefined} chosen */
export function letters({ letters: newest, status, freshness }, chosen) {
  const codes = Object.entries(status.openDeadLetters).filter(([code, open]) => open || code === chosen);
  const matching = codes.reduce((all, [code, open]) => all + ((chosen ?? code) === code ? open : 0), 0);
  /** @param {string | undefined} code @param {string} label */
  const filter = (code, label) => html`<button id=${`code-${code ?? "any"}`} aria-pressed=${code === chosen} @click=${() => adjust({ code })}>${label}</button>`;
  /** @param {Letter} letter */
  const item = ({ id, code, openedAt, topic, entityId, projectId, detail, why, next }) =>
    html`<li>
      <h3>${title(code)} <span class="note">${joined(`#${id}`, ago(openedAt, freshness.readAt), code)}</span></h3>
      <dl class="facts">
        <dt>What happened</dt><dd>${detail}</dd>
        <dt>Why</dt><dd>${why}</dd>
        <dt>What to do</dt><dd>${withCommands(next)}</dd>
        <dt>Where</dt>
        <dd>${joined(topic, entityId) || "Unknown"} ${projectId ? html`<a id=${`letter-${id}`} href=${link(`project/${projectId}`, { flat: topic?.includes("property-objects") ? entityId : null })}>Open</a>` : nothing}</dd>
      </dl>
    </li>`;
  return card(
    "Dead letters",
    html`${codes.length ? html`<div class="filters">${filter(undefined, "All")} ${codes.map(([code, open]) => filter(code, `${title(code)} (${count(open)})`))}</div>` : nothing}
    ${newest.length ? html`<ul class="letters" tabindex="0" aria-label="Open dead letters">${newest.map(item)}</ul>` : html`<p class="empty">No dead letter is open.</p>`}`,
    matching > newest.length && withCommands(`The newest ${newest.length} of ${count(matching)}. \`talent-sync dead-letters list\` shows more.`),
  );
}

/** `CHESSBOARD_SYNC_HOLD_CONFLICT` is "Hold conflict". @param {string} code */
function title(code) {
  const name = code.replace(/^CHESSBOARD_(SYNC_|PROPERTY_OBJECT_)?|SYNC_/, "").replaceAll("_", " ");
  return (name.charAt(0) + name.slice(1).toLowerCase()).replace("iso", "ISO");
}

/** @param {Operations} data */
export function waits({ waits: largest, status, freshness }) {
  const open = status.waits.Waiting + status.waits.Expired;
  const list = () =>
    table("Missing parents", largest, [
      ["Parent", (wait) => wait.parentType, "text"],
      ["Id", (wait) => html`<code>${wait.parentId}</code>`, "text"],
      ["Children", (wait) => count(wait.children)],
      ["State", (wait) => wait.state],
      ["Since", (wait) => ago(wait.since, freshness.readAt)],
      ["Deadline", (wait) => moment(wait.deadlineAt)],
    ]);
  const cut = open > largest.length ? ` These are the largest ${largest.length} of ${count(open)}.` : "";
  return card("Waits by missing parent", open ? list() : html`<p class="empty">Nothing is waiting for a parent.</p>`, `Children land as soon as their parent comes.${cut}`);
}
