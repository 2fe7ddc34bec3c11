//! Compares any table with the rows that it should have. They go to a temporary table by `COPY`,
//! so Postgres judges what is equal, and only the differences come back.

use std::pin::pin;

use anyhow::Result;
use futures_util::TryStreamExt;
use talent_sync_clients::postgres::Session;

pub use crate::tables::Columns;
use crate::tables::{Layout, Tuples};

const BATCH_ROWS: usize = 50_000;

/// A table, as far as the sync derives it.
pub struct Compared {
    pub table: String,
    /// A query with at least the expected columns.
    pub found: String,
    /// How many of the first columns are the key. With none, the rows that share their first column differ as one.
    pub key_columns: Option<usize>,
}

pub struct Difference {
    pub key: Vec<String>,
    pub fault: Fault,
}

pub enum Fault {
    Missing,
    Unexpected,
    Changed(Vec<Cell>),
}

pub struct Cell {
    pub column: String,
    pub expected: Option<String>,
    pub found: Option<String>,
}

impl Compared {
    /// Must run in a transaction. `blank` gives the columns' names and types.
    pub async fn differences<C: Columns>(
        &self,
        session: &Session,
        blank: C,
        expected: impl IntoIterator<Item = C>,
    ) -> Result<Vec<Difference>> {
        let columns = Layout::of(&blank, false);
        let staged = format!("pg_temp.expected_{}", self.table.replace('.', "_"));
        let definitions: Vec<_> =
            columns.iter().map(|(name, sql_type)| format!("{name} {}", sql_type.name())).collect();
        session.run(&format!("CREATE TABLE {staged} ({})", definitions.join(", "))).await?;
        let mut expected = expected.into_iter().peekable();
        while expected.peek().is_some() {
            let mut tuples = Tuples::default();
            expected.by_ref().take(BATCH_ROWS).for_each(|row| tuples.push(&row));
            tuples.copy(session, &format!("COPY {staged} FROM STDIN (FORMAT binary)")).await?;
        }

        let names: Vec<_> = columns.iter().map(|(name, _)| name.as_str()).collect();
        let first = names[0];
        let list = |names: &[&str], spell: &dyn Fn(&str) -> String| {
            names.iter().map(|name| spell(name)).collect::<Vec<_>>().join(", ")
        };
        let cell = |name: &str| {
            let label = name.replace('"', "'");
            format!("({label}, e.{name}::text, f.{name}::text, e.{name} IS DISTINCT FROM f.{name})")
        };
        // A later key column may be null. Arrays take nulls as equal, and can still be hashed.
        let joinable = |side: &str, name: &str| match name == first {
            true => format!("{side}.{name}"),
            false => format!("ARRAY[{side}.{name}]"),
        };
        let (found, all) = (&self.found, names.join(", "));
        let select = match self.key_columns {
            Some(key_columns) => format!(
                "SELECT ARRAY[{key}], e.{first} IS NULL, f.{first} IS NULL,
                        CASE WHEN e.{first} = f.{first} THEN
                            ARRAY(SELECT unnest(ARRAY[name, expected, found])
                                  FROM (VALUES {cells}) cells (name, expected, found, differs) WHERE differs) END
                 FROM {staged} e FULL JOIN ({found}) f ON ({e_key}) = ({f_key})
                 WHERE ({e}) IS DISTINCT FROM ({f}) ORDER BY 1",
                key = list(&names[..key_columns], &|name| format!("coalesce(e.{name}::text, f.{name}::text, 'null')")),
                cells = list(&names, &cell),
                e_key = list(&names[..key_columns], &|name| joinable("e", name)),
                f_key = list(&names[..key_columns], &|name| joinable("f", name)),
                e = list(&names, &|name| format!("e.{name}")),
                f = list(&names, &|name| format!("f.{name}")),
            ),
            None => format!(
                "SELECT ARRAY[{first}::text], bool_and(lacking < 0), true
                 FROM (SELECT {first}, sum(side) AS lacking
                       FROM (SELECT {all}, 1 AS side FROM {staged} UNION ALL SELECT {all}, -1 FROM ({found}) f) sides
                       GROUP BY {all} HAVING sum(side) <> 0) uneven
                 GROUP BY {first} ORDER BY 1"
            ),
        };
        let rows = pin!(session.client.query_raw(&select, [0_i32; 0]).await?);
        let differences = rows.map_ok(|row| {
            let cell = |cell: &[Option<String>]| Cell {
                column: cell[0].clone().unwrap_or_default(),
                expected: cell[1].clone(),
                found: cell[2].clone(),
            };
            let fault = match (row.get(1), row.get(2)) {
                (true, _) => Fault::Unexpected,
                (_, true) => Fault::Missing,
                _ => Fault::Changed(row.get::<_, Vec<Option<String>>>(3).chunks(3).map(cell).collect()),
            };
            Difference { key: row.get(0), fault }
        });
        let differences = differences.try_collect().await?;
        session.run(&format!("DROP TABLE {staged}")).await?;
        Ok(differences)
    }
}
