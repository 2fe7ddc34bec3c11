// Operations: whether the job keeps up, and how far the first load is.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { chart } from "./chart.js";
import { watch } from "./feeds.js";
import { brief, clock, count, counted, duration, percent } from "./format.js";
import { card, heading, loaded, table, tiles } from "./parts.js";
import { withQuery } from "./route.js";
import { alerts, letters, waits } from "./trouble.js";

/** @import { Operations, Sample } from "./answers.js" */
/** @import { Series } from "./chart.js" */
/** @import { Feed } from "./feeds.js" */

/** The backfill's pace is taken over this many samples. */
const PACE_SAMPLES = 15;
const ROUND_SECONDS = [1, 10, 60, 600, 3 * 3600, 2 * 86400, 30 * 86400, 400 * 86400];
const ROUND_COUNTS = Array.from({ length: 10 }, (_, power) => 10 ** power);

/** @param {Record<string, string | undefined>} view */
export function operations({ code }) {
  /** @type {Feed<Operations>} */
  const feed = watch(withQuery("operations", { code }), { subject: "operations" });
  return html`${heading("Operations", [])} ${loaded(feed, (data) => page(data, code))}`;
}

/** @param {Operations} data @param {string | undefined} code */
function page(data, code) {
  const { status, kafka, history: { samples } } = data;
  /** @param {Exclude<keyof Sample, "at">} key @param {string} label @param {Series["value"]} value */
  const overTime = (key, label, value, ifEmpty = "No samples yet.") =>
    chart({ label, value, axis: value, when: clock, shape: "line", marks: value === duration ? ROUND_SECONDS : ROUND_COUNTS, points: samples.map((sample) => [sample.at * 1000, sample[key]]) }, ifEmpty);
  const noKafka = `Kafka is ${kafka}.`;
  return html`${alerts(data)}
    ${tiles([
      ["Job", status.running ? (status.paused ? "Paused" : "Running") : "Stopped", `Kafka is ${kafka}`],
      ["Lag", duration(status.lagSeconds), "since the newest event"],
      ["Unread", count(status.unreadRecords), "records in Kafka"],
      ["Outbox", count(status.outboxMessages), status.outboxMessages ? `oldest is ${duration(status.outboxAgeSeconds)} old` : "all published"],
      ["Waiting", count(status.waitingEntities), "snapshots not yet applied"],
      ["Dead letters", count(Object.values(status.openDeadLetters).reduce((all, more) => all + more, 0)), "open"],
    ])}
    <div class="side-by-side">
      ${card("Lag", overTime("lagSeconds", "Lag", duration, "No event has been applied yet."), "Age of the newest event; it also grows while Talent is quiet.")}
      ${card("Throughput", overTime("recordsPerSecond", "Per second", brief), "Records committed a second.")}
    </div>
    <div class="side-by-side">
      ${card("Unread records", overTime("unreadRecords", "Unread", brief, noKafka), "In Kafka and not yet committed. These charts have logarithmic scales.")}
      ${card("Backfill", backfill(data), "What Talent's topics held at the first start. Live events go ahead of it.")}
    </div>
    ${letters(data, code)} ${waits(data)}`;
}

/** @param {Operations} data */
function backfill({ status: { unreadHistoryRecords: left, partitions, inboxEntries }, history: { samples, backfillRecords } }) {
  const queued = inboxEntries ? html`<p class="note">Imports and commands have ${counted(inboxEntries, "record")} queued.</p>` : nothing;
  if (!left) return html`<p class="empty">${partitions.length ? "Complete: no history is left to read." : "No topic has been read yet."}</p>${queued}`;
  const all = Math.max(backfillRecords, left);
  const recent = samples.slice(-PACE_SAMPLES).filter((sample) => sample.unreadHistoryRecords > 0);
  const [from, to] = [recent.at(0), recent.at(-1)];
  const pace = from && to && (from.unreadHistoryRecords - to.unreadHistoryRecords) / (to.at - from.at);
  /** @type {Map<string, number>} */
  const topics = new Map();
  for (const { topic, unreadHistory } of partitions) if (unreadHistory) topics.set(topic, (topics.get(topic) ?? 0) + unreadHistory);
  return html`<progress aria-label="Backfill" max=${all} value=${all - left}></progress>
    <p><strong>${percent(1 - left / all)}</strong> read, ${counted(left, "record")} left${pace && pace > 0 ? `, about ${duration(left / pace)}` : ""}</p>
    ${table("History left in each topic", [...topics], [["Topic", ([topic]) => topic, "text"], ["Left", ([, records]) => count(records)]])} ${queued}`;
}
