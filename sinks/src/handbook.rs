//! Stores what the handbook keeps beside its rows: when Talent last sent each record, and the audit.

use anyhow::Result;
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::handbook::RecordNews;
use talent_sync_model::kind::EntityRef;
use talent_sync_model::time::Timestamp;

pub async fn write_news(session: &Session, news: &[(EntityRef, RecordNews)], now: Timestamp) -> Result<()> {
    let seen: Vec<_> = news.iter().filter_map(|(record, news)| Some((record, news.seen?))).collect();
    if !seen.is_empty() {
        let upsert = "
            INSERT INTO handbook.talent_sync_states (aggregate_type, external_id, replica_version, last_event_at, last_seen_at)
            SELECT *, $5::timestamptz FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::timestamptz[])
            ON CONFLICT (external_id, aggregate_type) DO UPDATE SET replica_version = excluded.replica_version,
                last_event_at = excluded.last_event_at, last_seen_at = excluded.last_seen_at";
        let (kinds, ids) = (array(&seen, |(record, _)| record.kind), array(&seen, |(record, _)| record.id));
        let (versions, times) = (array(&seen, |(_, state)| state.version), array(&seen, |(_, state)| state.event_at));
        session.execute(upsert, &[&kinds, &ids, &versions, &times, &now]).await?;
    }

    let mut audits: Vec<_> =
        news.iter().flat_map(|(record, news)| news.audits.iter().map(move |audit| (record, audit))).collect();
    audits.sort_by_key(|(_, audit)| audit.position);
    for (record, audit) in audits {
        let insert = "INSERT INTO handbook.archive_audit
                          (decided_at, aggregate_type, external_id, action, actor, outcome, detail, command_id)
                      VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
        let (action, actor) = (if audit.wish.is_archived { "Archive" } else { "Restore" }, &audit.wish.actor);
        session
            .execute(
                insert,
                &[&now, &record.kind, &record.id, &action, actor, &audit.outcome, &audit.detail, &audit.command],
            )
            .await?;
    }
    Ok(())
}
