//! The SQL of the per-event and the batched peer.
//!
//! One statement, and so one transaction, checks versions, looks up parents, keeps a sale final,
//! writes the rows and queues their events. Children that lack a parent go to a table to wait.

use heck::ToLowerCamelCase;
use talent_sync_model::kind::Kind;
use talent_sync_model::row::Row;
use talent_sync_sinks::messages::Topic;
use talent_sync_sinks::tables::Layout;

/// The outbox has one row for all of a statement's events.
pub const SCHEMA: &str = "
    CREATE SCHEMA IF NOT EXISTS peer;
    CREATE TABLE IF NOT EXISTS peer.outbox (id bigserial PRIMARY KEY, topic text, keys text[], events text[]);
    ALTER TABLE peer.outbox ALTER keys SET STORAGE EXTERNAL, ALTER events SET STORAGE EXTERNAL";

pub struct Statements {
    /// Creates the table where children wait. Its row type is also how snapshots reach Postgres.
    pub create: String,
    /// Takes an array of snapshots, at most one for each id.
    pub apply: String,
    /// Applies the waiting snapshots whose parents have come.
    pub release: String,
}

/// How snapshots `s` find their parents.
struct Parents {
    joins: &'static str,
    are_present: &'static str,
    /// Columns, and where they come from.
    inherited: &'static [(&'static str, &'static str)],
}

impl Parents {
    fn of(kind: Kind) -> Self {
        let of_owner = |joins, inherited| Self { joins, are_present: "p.id IS NOT NULL", inherited };
        const TENANT: (&str, &str) = ("tenant_id", "p.tenant_id");
        match kind {
            Kind::Developer => Self { joins: "", are_present: "true", inherited: &[] },
            Kind::Project => of_owner("LEFT JOIN chessboard.developers p ON p.id = s.developer_id", &[TENANT]),
            Kind::Building | Kind::LayoutGroup => {
                of_owner("LEFT JOIN chessboard.projects p ON p.id = s.project_id", &[TENANT])
            }
            Kind::Layout => of_owner(
                "LEFT JOIN chessboard.layout_groups p ON p.id = s.layout_group_id",
                &[TENANT, ("project_id", "p.project_id")],
            ),
            _ => Self {
                joins: "LEFT JOIN chessboard.buildings b ON b.id = s.building_id
                        LEFT JOIN chessboard.projects p ON p.id = b.project_id
                        LEFT JOIN chessboard.layouts l ON l.id = s.layout_id",
                are_present: "p.id IS NOT NULL AND (s.layout_id IS NULL OR l.id IS NOT NULL)",
                inherited: &[TENANT, ("project_id", "p.id"), ("currency_id", "p.currency_id")],
            },
        }
    }
}

impl Statements {
    pub fn new(kind: Kind) -> Self {
        let (table, topic) = (kind.table(), Topic::Upserted(kind).name());
        let waiting = table.replace("chessboard.", "peer.waiting_");
        let Parents { joins, are_present, inherited } = Parents::of(kind);
        let columns = Layout::of(&Row::blank(kind), true);
        let definitions = list(&columns, |(name, sql_type)| format!("{name} {}", sql_type.name()));
        let names: Vec<_> = columns.iter().map(|(name, _)| name.trim_matches('"')).collect();

        let all = list(&names, |name| format!("\"{name}\""));
        let placed = list(&names, |name| match inherited.iter().find(|(column, _)| column == name) {
            Some((_, source)) => format!("{source} AS {name}"),
            None => format!("s.{name}"),
        });
        let assignments = list(&names[1..], |&name| match name {
            "talent_status" => format!("{name} = CASE t.{name} WHEN 'Sold' THEN 'Sold' ELSE excluded.{name} END"),
            _ => format!("{name} = excluded.{name}"),
        });
        let if_newer =
            format!("ON CONFLICT (id) DO UPDATE SET {assignments} WHERE excluded.replica_version > t.replica_version");
        let mut published = names.clone();
        published.retain(|name| !["refused_status", "uses_local_price", "dropped_price"].contains(name));
        published.extend(["status", "price"].iter().filter(|_| kind == Kind::PropertyObject));
        let payload = list(&published, |name| format!("w.{name} AS \"{}\"", name.to_lower_camel_case()));
        let write = format!(
            r#"written AS (
                   INSERT INTO {table} AS t (external_talent_id, sync_source, created_by_user_id, {all})
                   SELECT id, 'TalentChessboard', 'system-talent-sync', {all} FROM placed WHERE is_placed
                   {if_newer} RETURNING *)
               INSERT INTO peer.outbox (topic, keys, events)
               SELECT '{topic}', array_agg(w.id::text), array_agg(concat(
                   '{{"eventId":"', gen_random_uuid(), '","occurredAt":', to_json(w.last_synced_at),
                   ',"contractVersion":1,"payload":', row_to_json(payload), '}}'))
               FROM written w, LATERAL (SELECT {payload}) payload HAVING count(*) > 0"#
        );
        Self {
            create: format!("CREATE TABLE IF NOT EXISTS {waiting} ({definitions}, PRIMARY KEY (id))"),
            apply: format!(
                "WITH placed AS (SELECT {placed}, {are_present} AS is_placed FROM unnest($1::{waiting}[]) s {joins}),
                 parked AS (INSERT INTO {waiting} AS t SELECT {all} FROM placed WHERE NOT is_placed {if_newer}),
                 {write}"
            ),
            release: format!(
                "WITH placed AS (SELECT {placed}, true AS is_placed FROM {waiting} s {joins} WHERE {are_present}),
                 released AS (DELETE FROM {waiting} WHERE id IN (SELECT id FROM placed)),
                 {write}"
            ),
        }
    }
}

fn list<T>(items: &[T], spell: impl Fn(&T) -> String) -> String {
    items.iter().map(spell).collect::<Vec<_>>().join(", ")
}
