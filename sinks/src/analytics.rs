//! Stores the relations of schema `analytics`: each group's figures, and each object's prices and sales.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use talent_sync_clients::postgres::Session;
use talent_sync_model::aggregate::{AggregateChange, Figures, Group};
use talent_sync_model::column::{ColumnVisitor, Use};
use talent_sync_model::history::{Fact, What};
use talent_sync_model::id::Id;

use crate::tables::{Columns, Records, Table, Tuples};

impl Columns for Group {
    fn visit(&self, visitor: &mut impl ColumnVisitor) {
        Group::visit(self, visitor);
    }
}

impl Columns for (Group, Figures) {
    fn visit(&self, visitor: &mut impl ColumnVisitor) {
        self.0.visit(visitor);
        self.1.visit(visitor);
    }
}

impl Columns for (Id, Fact) {
    fn visit(&self, visitor: &mut impl ColumnVisitor) {
        visitor.visit("property_object_id", Use::Stored, &self.0);
        self.1.visit(visitor);
    }
}

/// Facts to add and to take back, in the order of [`Fact::blanks`].
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Facts([(Tuples, Records); 2]);

impl Facts {
    pub fn push(&mut self, object_id: Id, fact: Fact, diff: isize) {
        let (added, retracted) = &mut self.0[usize::from(matches!(fact.what, What::Sale { .. }))];
        let row = &(object_id, fact);
        (0..diff.abs()).for_each(|_| if diff > 0 { added.push(row) } else { retracted.push(row) });
    }
}

pub struct Analytics {
    /// By name: the statements for whole rows, and for their keys.
    aggregates: BTreeMap<&'static str, [Table; 2]>,
    facts: Vec<Table>,
}

type Write<'a> = LocalBoxFuture<'a, Result<()>>;

impl Analytics {
    pub async fn new(session: &Session) -> Result<Self> {
        let (mut aggregates, mut facts) = (BTreeMap::new(), Vec::new());
        for row @ (group, _) in Group::blanks() {
            let (name, key_columns) = (group.table(), group.names().len());
            let rows = Table::new(session, name, &row, key_columns).await?;
            aggregates.insert(name, [rows, Table::new(session, name, &group, key_columns).await?]);
        }
        for fact in Fact::blanks() {
            facts.push(Table::new(session, fact.table(), &(Id::default(), fact), 1).await?);
        }
        Ok(Self { aggregates, facts })
    }

    pub fn write_aggregates<'a>(
        &'a self,
        session: &'a Session,
        changes: &[AggregateChange],
    ) -> impl Iterator<Item = Write<'a>> + use<'a> {
        let mut tables: BTreeMap<_, [Records; 2]> = BTreeMap::new();
        for (group, figures) in changes {
            let [changed, gone] = tables.entry(group.table()).or_default();
            match figures {
                Some(figures) => changed.push(&(*group, *figures)),
                None => gone.push(group),
            }
        }
        tables.into_iter().map(move |(name, [changed, gone])| {
            let [rows, keys] = &self.aggregates[name];
            let write = async move {
                rows.upsert(session, &changed).await?;
                keys.delete(session, &gone).await
            };
            write.boxed_local()
        })
    }

    pub fn write_facts<'a>(&'a self, session: &'a Session, Facts(facts): Facts) -> impl Iterator<Item = Write<'a>> {
        self.facts.iter().zip(facts).map(move |(table, (added, retracted))| {
            let write = async move {
                table.delete(session, &retracted).await?;
                session.awaiting(table.insert(session, added)).await
            };
            write.boxed_local()
        })
    }
}
