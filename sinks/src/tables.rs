//! Rows in Postgres's binary form, and the set-based statements that write them.
//!
//! The dataflow knows which rows are new. Those go in by `COPY`. Changed rows travel as one array
//! of records, which needs no staging table to fill and empty on each commit.

use std::error::Error;
use std::pin::pin;

use anyhow::{Result, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use futures_util::SinkExt;
use postgres_types::{IsNull, ToSql, Type};
use talent_sync_clients::postgres::Session;
use talent_sync_model::column::{Column, ColumnVisitor, Use, write_binary};
use talent_sync_model::kind::Kind;
use talent_sync_model::row::Row;

/// Anything that has a table's columns, its key first.
pub trait Columns {
    fn visit(&self, visitor: &mut impl ColumnVisitor);

    /// The quoted names of those that an insert writes.
    fn names(&self) -> Vec<String>
    where
        Self: Sized,
    {
        Layout::of(self, false).into_iter().map(|(name, _)| name).collect()
    }
}

impl<C: Columns> Columns for &C {
    fn visit(&self, visitor: &mut impl ColumnVisitor) {
        C::visit(self, visitor);
    }
}

impl Columns for Row {
    fn visit(&self, visitor: &mut impl ColumnVisitor) {
        Row::visit(self, visitor);
        // PIN's, and so never updated. They are null in a new row, unless a rebuild puts it back.
        if let Some(trade) = self.trade() {
            visitor.visit("pin_status", Use::Constant, &trade.pin_status);
            visitor.visit("local_price", Use::Constant, &trade.local_price);
        }
    }
}

/// The few columns of a row that a price change or a sale writes.
pub struct Volatile<'a>(pub &'a Row);

impl Columns for Volatile<'_> {
    fn visit(&self, visitor: &mut impl ColumnVisitor) {
        self.0.visit_volatile(visitor);
    }
}

/// Rows as `COPY ... (FORMAT binary)` reads them.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Tuples(BytesMut);

impl Tuples {
    pub fn push(&mut self, row: &impl Columns) {
        let start = self.0.len();
        self.0.put_i16(0);
        let columns = Encoder::encode(row, &mut self.0, false);
        self.0[start..start + 2].copy_from_slice(&columns.to_be_bytes());
    }

    pub async fn copy(self, session: &Session, statement: &str) -> Result<()> {
        const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
        const TRAILER: &[u8] = &(-1_i16).to_be_bytes();
        // Postgres starts on one message while the next is on its way.
        const MESSAGE_BYTES: usize = 256 << 10;

        let mut tuples = self.0.freeze();
        if tuples.is_empty() {
            return Ok(());
        }
        let mut sink = pin!(session.client.copy_in(&session.prepare(statement).await?).await?);
        sink.feed(Bytes::from_static(HEADER)).await?;
        while !tuples.is_empty() {
            sink.feed(tuples.split_to(MESSAGE_BYTES.min(tuples.len()))).await?;
        }
        sink.feed(Bytes::from_static(TRAILER)).await?;
        sink.finish().await?;
        Ok(())
    }
}

/// Rows as the elements of an array of a table's staging type.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Records(Vec<Batch>);

/// Postgres takes no more than 1 GB in one statement, and unpacks an array to several times its size.
const BATCH_BYTES: usize = 32 << 20;

impl Records {
    pub fn push(&mut self, row: &impl Columns) {
        if self.0.last().is_none_or(|batch| batch.bytes.len() >= BATCH_BYTES) {
            self.0.push(Batch::default());
        }
        self.0.last_mut().expect("a batch has room").push(row);
    }

    /// Runs the statement for each batch. Returns whether it changed a row for each record.
    pub async fn give_to(&self, session: &Session, statement: &str) -> Result<bool> {
        let mut is_whole = true;
        for batch in &self.0 {
            is_whole &= session.execute(statement, &[batch]).await? == batch.count;
        }
        Ok(is_whole)
    }
}

#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
struct Batch {
    bytes: BytesMut,
    count: u64,
}

impl Batch {
    fn push(&mut self, row: &impl Columns) {
        let start = self.bytes.len();
        self.bytes.put_i64(0);
        let columns = i32::from(Encoder::encode(row, &mut self.bytes, true));
        let length = (self.bytes.len() - start - 4) as i32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_be_bytes());
        self.bytes[start + 4..start + 8].copy_from_slice(&columns.to_be_bytes());
        self.count += 1;
    }
}

impl ToSql for Batch {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let postgres_types::Kind::Array(element) = ty.kind() else { return Err("expected an array".into()) };
        let (dimensions, has_nulls, lower_bound) = (1, 0, 1);
        for word in [dimensions, has_nulls, element.oid() as i32, self.count as i32, lower_bound] {
            out.put_i32(word);
        }
        out.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    postgres_types::to_sql_checked!();
}

struct Encoder<'a> {
    out: &'a mut BytesMut,
    for_update: bool,
    columns: i16,
}

impl Encoder<'_> {
    fn encode(row: &impl Columns, out: &mut BytesMut, for_update: bool) -> i16 {
        let mut encoder = Encoder { out, for_update, columns: 0 };
        row.visit(&mut encoder);
        encoder.columns
    }
}

impl ColumnVisitor for Encoder<'_> {
    fn visit<C: Column>(&mut self, _: &'static str, usage: Use, value: &C) {
        if is_written(usage, self.for_update) {
            if self.for_update {
                self.out.put_u32(C::TYPE.oid());
            }
            write_binary(value, self.out);
            self.columns += 1;
        }
    }
}

fn is_written(usage: Use, for_update: bool) -> bool {
    usage != Use::Published && !(for_update && usage == Use::Constant)
}

/// The quoted names and the types of the columns that an insert, or an update, writes.
pub struct Layout {
    for_update: bool,
    columns: Vec<(String, Type)>,
}

impl Layout {
    pub fn of(sample: &impl Columns, for_update: bool) -> Vec<(String, Type)> {
        let mut layout = Self { for_update, columns: Vec::new() };
        sample.visit(&mut layout);
        layout.columns
    }
}

impl ColumnVisitor for Layout {
    fn visit<C: Column>(&mut self, name: &'static str, usage: Use, _: &C) {
        self.columns.extend(is_written(usage, self.for_update).then(|| (format!("\"{name}\""), C::TYPE)));
    }
}

/// The statements of one table.
pub struct Table {
    name: String,
    copy: String,
    update: String,
    upsert: String,
    delete: String,
}

impl Table {
    /// The statements for all of a replica table's columns, and for its [`Volatile`] ones.
    pub async fn replica(session: &Session, kind: Kind) -> Result<[Self; 2]> {
        let (name, row) = (kind.table(), Row::blank(kind));
        Ok([Self::new(session, &name, &row, 1).await?, Self::new(session, &name, &Volatile(&row), 1).await?])
    }

    pub async fn new(session: &Session, name: &str, sample: &impl Columns, key_columns: usize) -> Result<Self> {
        let (inserted, updated) = (Layout::of(sample, false), Layout::of(sample, true));
        let list = |columns: &[(String, Type)], spell: &dyn Fn(&str, &Type) -> String| {
            columns.iter().map(|(column, sql_type)| spell(column, sql_type)).collect::<Vec<_>>().join(", ")
        };
        let (staged, first) = (format!("pg_temp.{}_{}", name.replace('.', "_"), updated.len()), &updated[0].0);
        let definitions = list(&updated, &|column, sql_type| format!("{column} {}", sql_type.name()));
        session.run(&format!("CREATE TYPE {staged} AS ({definitions})")).await?;

        let names = |columns| list(columns, &|column, _| column.to_owned());
        let all_of = |source: &str| list(&updated, &|column, _| format!("{source}.{column}"));
        let (key, values) = updated.split_at(key_columns);
        let set_from = |source: &str| list(values, &|column, _| format!("{column} = {source}.{column}"));
        let (rows, all) = (format!("unnest($1::{staged}[])"), names(&updated));
        Ok(Self {
            copy: format!("COPY {name} ({}) FROM STDIN (FORMAT binary)", names(&inserted)),
            update: format!("UPDATE {name} t SET {} FROM {rows} s WHERE t.{first} = s.{first}", set_from("s")),
            upsert: format!(
                "INSERT INTO {name} ({all}) SELECT * FROM {rows} ON CONFLICT ({}) DO UPDATE SET {}",
                names(key),
                set_from("excluded")
            ),
            delete: format!(
                "DELETE FROM {name} WHERE ctid = ANY(ARRAY(
                     SELECT found.ctid FROM (SELECT {all}, count(*) AS copies FROM {rows} GROUP BY {all}) s, LATERAL (
                         SELECT ctid FROM {name} t WHERE t.{first} = s.{first} AND ({}) IS NOT DISTINCT FROM ({})
                         LIMIT s.copies) found))",
                all_of("t"),
                all_of("s")
            ),
            name: name.into(),
        })
    }

    pub async fn insert(&self, session: &Session, tuples: Tuples) -> Result<()> {
        tuples.copy(session, &self.copy).await
    }

    pub async fn update(&self, session: &Session, records: &Records) -> Result<()> {
        let is_whole = records.give_to(session, &self.update).await?;
        ensure!(is_whole, "something, such as a trigger, kept rows of {} from being updated", self.name);
        Ok(())
    }

    pub async fn upsert(&self, session: &Session, records: &Records) -> Result<()> {
        records.give_to(session, &self.upsert).await.map(drop)
    }

    /// Deletes one equal row for each record.
    pub async fn delete(&self, session: &Session, records: &Records) -> Result<()> {
        records.give_to(session, &self.delete).await.map(drop)
    }
}
