//! How each type is read from an incoming event.

use std::borrow::Cow;

use chrono::NaiveDate;
use postgres_types::Type;
use rust_decimal::Decimal;
use serde_json::value::RawValue;

use crate::amount::{Amount, Price};
use crate::entities::CityRegion;
use crate::event::Warning;
use crate::id::{Id, Version};
use crate::json::{Fault, Misfit, Object, string};
use crate::kind::Kind;
use crate::labels::{Decorative, Schema, Schemas, Status};
use crate::text::{Designation, Text, excerpt};
use crate::time::{Timestamp, parse_date};

pub trait Field: Sized {
    /// Reads a value that is present and not null.
    fn read(json: &str, warnings: &mut Vec<Warning>) -> Result<Self, Misfit>;

    /// The value of an absent or null field; `None` if the field is required.
    fn absent() -> Option<Self> {
        None
    }
}

/// Reads the fields of one object by path: `price` or `layout.square`.
pub struct Fields<'f, 'a> {
    object: &'f Object<'a>,
    nested: Option<(&'static str, Object<'a>)>,
    warnings: &'f mut Vec<Warning>,
}

impl<'f, 'a> Fields<'f, 'a> {
    pub fn new(object: &'f Object<'a>, warnings: &'f mut Vec<Warning>) -> Self {
        Self { object, nested: None, warnings }
    }

    #[inline]
    pub fn get<F: Field>(&mut self, path: &'static str) -> Result<F, Misfit> {
        self.get_or(path, F::absent())
    }

    pub fn id(&mut self, kind: Kind) -> Result<Id, Misfit> {
        match kind.id_type() {
            Type::UUID => self.get("id"),
            Type::INT2 => self.get("id").map(|number: i16| Id::from_number(number.into())),
            _ => self.get("id").map(Id::from_number),
        }
    }

    // Inlined, the path is a constant that the compiler splits and compares in place.
    #[inline(always)]
    pub fn get_or<F: Field>(&mut self, path: &'static str, default: Option<F>) -> Result<F, Misfit> {
        let found = match path.bytes().position(|byte| byte == b'.') {
            Some(dot) => {
                self.enter(&path[..dot]).map_err(|misfit| misfit.within(&path[..dot]))?.value(&path[dot + 1..])
            }
            None => self.object.value(path),
        };
        found
            .and_then(|json| match json {
                Some(json) => F::read(json, self.warnings),
                None => default.ok_or_else(|| Misfit::new("required, but absent or null")),
            })
            .map_err(|misfit| misfit.within(path))
    }

    fn enter(&mut self, name: &'static str) -> Result<&Object<'a>, Misfit> {
        let nested = match self.nested.take() {
            Some((entered, object)) if entered == name => object,
            _ => self.object.value(name)?.map(Object::parse).transpose()?.unwrap_or_default(),
        };
        Ok(&self.nested.insert((name, nested)).1)
    }
}

/// A string's contents, or any other value as it was written.
fn scalar(json: &str) -> Cow<'_, str> {
    string(json).unwrap_or(json.into())
}

fn decimal(json: &str) -> Option<Decimal> {
    let text = scalar(json);
    match text.trim() {
        // The library's parser recurses for each digit.
        text if text.len() > 100 => None,
        // The library would skip these, as Rust's literals do.
        text if text.contains('_') => None,
        text if text.contains(['e', 'E']) => Decimal::from_scientific(text).ok(),
        text => text.parse().ok(),
    }
}

fn integer(json: &str, min: i64, max: i64) -> Result<i64, Misfit> {
    json.parse()
        .ok()
        .or_else(|| decimal(json).filter(Decimal::is_integer)?.try_into().ok())
        .filter(|number| (min..=max).contains(number))
        .ok_or_else(|| Misfit::expected(&format!("a whole number from {min} to {max}"), json))
}

macro_rules! fields {
    ($($type:ty: |$json:ident| $read:expr;)+) => {$(
        impl Field for $type {
            fn read($json: &str, _: &mut Vec<Warning>) -> Result<Self, Misfit> {
                $read
            }
        }
    )+};
}

fields! {
    i16: |json| Ok(integer(json, i16::MIN.into(), i16::MAX.into())? as i16);
    i32: |json| Ok(integer(json, i32::MIN.into(), i32::MAX.into())? as i32);
    i64: |json| integer(json, i64::MIN, i64::MAX);
    Version: |json| integer(json, 0, i64::MAX).map(Version);
    Count: |json| Ok(Count(integer(json, 0, i32::MAX.into())? as i32));
    Id: |json| string(json).and_then(|text| text.parse().ok()).ok_or_else(|| Misfit::expected("a UUID", json));
    Timestamp: |json| string(json)
        .and_then(|text| Timestamp::parse(&text))
        .ok_or_else(|| Misfit::expected("an ISO 8601 timestamp such as 2026-03-01T10:00:00Z", json));
    NaiveDate: |json| string(json)
        .and_then(|text| parse_date(&text))
        .ok_or_else(|| Misfit::expected("a date such as 2026-03-01, or a timestamp at midnight", json));
    Amount: |json| decimal(json)
        .and_then(Amount::rounded)
        .filter(|amount| *amount < Amount::LIMIT)
        .ok_or_else(|| Misfit::expected("a decimal such as 54.30, at least 0 and below 10^15", json));
    Status: |json| {
        let text = scalar(json);
        let names = [
            ("available", Status::Free),
            ("free", Status::Free),
            ("sold", Status::Sold),
            ("hidden", Status::Hidden),
            ("withdrawn", Status::Hidden),
        ];
        names.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text)).map(|(_, status)| *status).ok_or_else(|| Misfit {
            fault: if json.starts_with(['{', '[']) { Fault::Schema } else { Fault::UnknownStatus },
            ..Misfit::expected("available, free, sold, hidden or withdrawn", json)
        })
    };
}

/// A number of things: 0 or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Count(pub i32);

crate::column::stored_as!(Count, i32, |count| count.0, |number| Count(number));
crate::column::json_column!(Count, INT4, |count, out| count.0.write_json(out));

impl Field for Text {
    fn read(json: &str, warnings: &mut Vec<Warning>) -> Result<Self, Misfit> {
        let sent = string(json).ok_or_else(|| Misfit::expected("Unicode text", json))?;
        let text = Text::from(&*sent);
        if text.len() < sent.len() {
            warnings.push(Warning::DroppedNul { text: excerpt(&text) });
        }
        Ok(text)
    }
}

impl Field for Designation {
    fn read(json: &str, warnings: &mut Vec<Warning>) -> Result<Self, Misfit> {
        if !json.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            return Text::read(json, warnings).map(Self);
        }
        Ok(Self(i64::read(json, warnings).map_or(json.into(), |whole| whole.to_string().as_str().into())))
    }
}

impl<L: Decorative> Field for L {
    fn read(json: &str, warnings: &mut Vec<Warning>) -> Result<Self, Misfit> {
        if json.starts_with(['{', '[']) {
            return Err(Misfit::expected("the name of a value", json));
        }
        let name = scalar(json);
        Ok(L::named(&name).unwrap_or_else(|| {
            let fallback = L::default();
            warnings.push(Warning::UnknownEnum {
                name: L::ENUM.into(),
                value: excerpt(&name),
                fallback: fallback.as_str().into(),
            });
            fallback
        }))
    }
}

impl<F: Field> Field for Option<F> {
    fn read(json: &str, warnings: &mut Vec<Warning>) -> Result<Self, Misfit> {
        F::read(json, warnings).map(Some)
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

impl Field for Option<Price> {
    fn read(json: &str, warnings: &mut Vec<Warning>) -> Result<Self, Misfit> {
        Amount::read(json, warnings).map(Price::new)
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

impl<F: Field> Field for Box<[F]> {
    fn read(json: &str, warnings: &mut Vec<Warning>) -> Result<Self, Misfit> {
        let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| Misfit::expected("an array", json))?;
        let read = |(index, item): (usize, &RawValue)| {
            F::read(item.get(), warnings).map_err(|misfit| misfit.within(&format!("[{index}]")))
        };
        items.into_iter().enumerate().map(read).collect()
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }
}

impl Field for Schema {
    fn read(json: &str, warnings: &mut Vec<Warning>) -> Result<Self, Misfit> {
        let object = Object::parse(json)?;
        let mut fields = Fields::new(&object, warnings);
        Ok(Self { kind: fields.get("kind")?, url: fields.get("url")? })
    }
}

impl Field for CityRegion {
    fn read(json: &str, warnings: &mut Vec<Warning>) -> Result<Self, Misfit> {
        let object = Object::parse(json)?;
        let mut fields = Fields::new(&object, warnings);
        Ok(Self { id: fields.get("id")?, name: fields.get("name")?, country_id: fields.get("countryId")? })
    }
}

impl Field for Schemas {
    fn read(json: &str, warnings: &mut Vec<Warning>) -> Result<Self, Misfit> {
        <Box<[Schema]>>::read(json, warnings).map(|schemas| Self(schemas.into()))
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }
}
