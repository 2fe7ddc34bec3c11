//! How each type is written to Postgres, read back from it, and written to an outgoing payload.

use std::error::Error;

use bytes::BytesMut;
use chrono::{DateTime, NaiveDate, Utc};
use postgres_types::{FromSql, IsNull, Json, ToSql, Type};
use rust_decimal::Decimal;
use serde::Serialize;
use uuid::Uuid;

use crate::amount::{Amount, Balance, Fixed, Price, Ratio};
use crate::id::{CommandId, Id, Version};
use crate::labels::{Label, Schema, Schemas};
use crate::text::{Designation, Text};
use crate::time::Timestamp;

pub trait Column: ToSql {
    const TYPE: Type;

    fn write_json(&self, out: &mut Vec<u8>);
}

/// Where a column appears.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// In the table and in the outgoing payload.
    Both,
    /// In both, but never updated. Setting a unique column, even to its own value, would need a
    /// stronger lock than the commit takes.
    Constant,
    /// In the table only: the sync's own bookkeeping.
    Stored,
    /// In the payload only: Postgres generates the table's copy.
    Published,
}

/// Receives a row's columns, always in the same order.
pub trait ColumnVisitor {
    fn visit<C: Column>(&mut self, name: &'static str, usage: Use, value: &C);
}

/// Yields a stored row's columns, in the order of [`crate::kind::Kind::field_columns`].
pub trait ColumnReader {
    fn read<C: for<'a> FromSql<'a>>(&mut self) -> anyhow::Result<C>;
}

pub(crate) type SqlResult<T> = Result<T, Box<dyn Error + Sync + Send>>;

/// Stores `$type` in Postgres as the library's `$stored`.
macro_rules! stored_as {
    ($type:ty, $stored:ty, |$value:ident| $to:expr, |$read:ident| $from:expr) => {
        const _: () = {
            use postgres_types::{FromSql, IsNull, ToSql, Type};
            use $crate::column::SqlResult;

            impl ToSql for $type {
                fn to_sql(&self, ty: &Type, out: &mut bytes::BytesMut) -> SqlResult<IsNull> {
                    let $value = self;
                    $to.to_sql(ty, out)
                }

                fn accepts(ty: &Type) -> bool {
                    <$stored as ToSql>::accepts(ty)
                }

                postgres_types::to_sql_checked!();
            }

            impl<'a> FromSql<'a> for $type {
                fn from_sql(ty: &Type, raw: &'a [u8]) -> SqlResult<Self> {
                    let $read = <$stored>::from_sql(ty, raw)?;
                    Option::<Self>::from($from).ok_or_else(|| concat!("not a ", stringify!($type)).into())
                }

                fn accepts(ty: &Type) -> bool {
                    <$stored as FromSql>::accepts(ty)
                }
            }
        };
    };
}

macro_rules! json_column {
    ($type:ty, $sql:ident, |$value:ident, $out:ident| $json:expr) => {
        impl $crate::column::Column for $type {
            const TYPE: postgres_types::Type = postgres_types::Type::$sql;

            fn write_json(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $json
            }
        }
    };
}

macro_rules! label_column {
    ($type:ty) => {
        $crate::column::stored_as!($type, &str, |label| label.as_str(), |name| <$type>::named(name));
        $crate::column::json_column!($type, TEXT, |label, out| $crate::column::quoted(out, label.as_str()));
    };
}

pub(crate) use {json_column, label_column, stored_as};

stored_as!(Version, i64, |version| version.0, |number| Version(number));
stored_as!(CommandId, i32, |command| command.0, |number| CommandId(number));
stored_as!(Text, &str, |text| (&**text), |text| Text::from(text));
stored_as!(Designation, Text, |designation| designation.0, |text| Designation(text));
stored_as!(Timestamp, DateTime<Utc>, |instant| instant.to_utc(), |instant| Timestamp::from(instant));
stored_as!(Amount, Decimal, |amount| amount.to_decimal(), |decimal| Amount::rounded(decimal));
stored_as!(Ratio, Decimal, |ratio| ratio.to_decimal(), |decimal| Ratio::rounded(decimal));
stored_as!(Balance, Decimal, |balance| balance.to_decimal(), |decimal| Balance::of(decimal));
stored_as!(Price, Amount, |price| price.amount(), |amount| Price::new(amount));
stored_as!(Schemas, Json<Vec<Schema>>, |schemas| Json(&schemas.0), |json| Schemas(json.0));

/// An id goes into a column of any kind's ids, so that one statement serves them all.
impl ToSql for Id {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> SqlResult<IsNull> {
        match *ty {
            Type::UUID => Uuid::from(*self).to_sql(ty, out),
            Type::INT2 => i16::try_from(self.number())?.to_sql(ty, out),
            _ => self.number().to_sql(ty, out),
        }
    }

    postgres_types::accepts!(UUID, INT2, INT8);
    postgres_types::to_sql_checked!();
}

impl FromSql<'_> for Id {
    fn from_sql(ty: &Type, raw: &[u8]) -> SqlResult<Self> {
        Ok(match *ty {
            Type::UUID => Uuid::from_sql(ty, raw)?.into(),
            Type::INT2 => Self::from_number(i16::from_sql(ty, raw)?.into()),
            _ => Self::from_number(i64::from_sql(ty, raw)?),
        })
    }

    postgres_types::accepts!(UUID, INT2, INT8);
}

json_column!(bool, BOOL, |value, out| json(out, value));
json_column!(i16, INT2, |value, out| json(out, value));
json_column!(i32, INT4, |value, out| json(out, value));
json_column!(i64, INT8, |value, out| json(out, value));
json_column!(&str, TEXT, |value, out| json(out, value));
json_column!(NaiveDate, DATE, |value, out| json(out, value));
json_column!(Text, TEXT, |value, out| json(out, value));
json_column!(Designation, TEXT, |value, out| json(out, value));
json_column!(Version, INT8, |value, out| json(out, value));
json_column!(Schemas, JSONB, |value, out| json(out, value));
json_column!(Id, UUID, |id, out| quoted(out, id.encode(&mut [0; 36])));
json_column!(Timestamp, TIMESTAMPTZ, |instant, out| quoted(out, &instant.to_rfc3339()));
json_column!(Amount, NUMERIC, |amount, out| decimal(out, *amount));
json_column!(Ratio, NUMERIC, |ratio, out| decimal(out, *ratio));
json_column!(Balance, NUMERIC, |balance, out| out.extend_from_slice(balance.to_decimal().to_string().as_bytes()));
json_column!(Price, NUMERIC, |price, out| price.amount().write_json(out));

impl<C: Column> Column for Option<C> {
    const TYPE: Type = C::TYPE;

    fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.write_json(out),
            None => out.extend_from_slice(b"null"),
        }
    }
}

impl<L: Label + ToSql + Serialize> Column for Box<[L]> {
    const TYPE: Type = Type::TEXT_ARRAY;

    fn write_json(&self, out: &mut Vec<u8>) {
        json(out, self);
    }
}

const IN_MEMORY: &str = "writing a plain value to memory cannot fail";

fn json(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect(IN_MEMORY);
}

fn decimal<const PLACES: u32>(out: &mut Vec<u8>, value: Fixed<PLACES>) {
    for part in value.spell(&mut itoa::Buffer::new(), &mut itoa::Buffer::new()) {
        out.extend_from_slice(part.as_bytes());
    }
}

/// Writes text that is known to need no escapes.
pub(crate) fn quoted(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// Appends a value as Postgres's binary rows hold it: its length, or -1 for null, then its bytes.
pub fn write_binary<C: Column>(value: &C, out: &mut BytesMut) {
    let start = out.len();
    out.extend_from_slice(&(-1_i32).to_be_bytes());
    if let IsNull::No = value.to_sql(&C::TYPE, out).expect(IN_MEMORY) {
        let length = (out.len() - start - 4) as i32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
}
