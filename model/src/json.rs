//! One pass over an event's JSON that leaves each value as the text it was written in.
//!
//! Numbers therefore never become floats, unknown fields cost a scan and nothing more, and an
//! error can name its field.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::text::excerpt;

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Why a value does not fit.
#[derive(Debug)]
pub struct Misfit {
    /// The path to the value; empty for the document as a whole.
    pub field: String,
    pub cause: String,
    pub fault: Fault,
}

/// What decides a misfit's dead-letter code.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Schema,
    UnknownStatus,
    Geography,
}

impl Misfit {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { field: String::new(), cause: cause.into(), fault: Fault::Schema }
    }

    pub fn expected(what: &str, found: &str) -> Self {
        Self::new(format!("expected {what}, found {}", excerpt(found)))
    }

    /// Puts the name of the enclosing field, or an `[index]`, before the path.
    pub fn within(mut self, name: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{name}{dot}{}", self.field);
        self
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = if self.field.is_empty() { "value" } else { &self.field };
        write!(f, "{field}: {}", self.cause)
    }
}

/// The members of a JSON object, found by name in any letter case.
#[derive(Default)]
pub struct Object<'a> {
    members: Vec<(Cow<'a, [u8]>, &'a str)>,
}

impl<'a> Object<'a> {
    pub fn parse(json: &'a str) -> Result<Self, Misfit> {
        let mut object = Self::default();
        object.read(json, None)?;
        Ok(object)
    }

    /// Reads `json` into `self`, and the members of its `payload` into `payload`. After an error
    /// both keep what came before it, which often still tells whose event it was.
    pub fn read(&mut self, json: &'a str, payload: Option<&mut Object<'a>>) -> Result<(), Misfit> {
        if !json.trim_ascii_start().starts_with('{') {
            return Err(Misfit::expected("a JSON object", json));
        }
        let mut deserializer = serde_json::Deserializer::from_str(json);
        Members { object: self, payload }.deserialize(&mut deserializer).and_then(|()| deserializer.end()).map_err(
            |error| {
                if error.is_data() {
                    Misfit::new("expected one JSON object").within("payload")
                } else {
                    Misfit::new(format!("not valid JSON: {error}"))
                }
            },
        )
    }

    /// The member's JSON text, which may be `null`.
    #[inline]
    pub fn member(&self, name: &str) -> Result<Option<&'a str>, Misfit> {
        let mut found = None;
        let name = name.as_bytes();
        for (key, json) in self.members.iter().filter(|(key, _)| key.len() == name.len()) {
            // Comparing exactly is quicker, and most often enough.
            let is_match = **key == *name || key.eq_ignore_ascii_case(name);
            if is_match && found.replace(*json).is_some_and(|first| first != *json) {
                return Err(Misfit::new("given twice, with different values"));
            }
        }
        Ok(found)
    }

    /// The member's JSON text, or `None` if it is absent or null.
    #[inline]
    pub fn value(&self, name: &str) -> Result<Option<&'a str>, Misfit> {
        Ok(self.member(name)?.filter(|json| *json != "null"))
    }
}

/// The contents of a JSON string, or `None` for any other value.
pub fn string(json: &str) -> Option<Cow<'_, str>> {
    let contents = json.strip_prefix('"')?.strip_suffix('"')?;
    if contents.contains('\\') { serde_json::from_str(json).ok().map(Cow::Owned) } else { Some(contents.into()) }
}

struct Members<'o, 'a> {
    object: &'o mut Object<'a>,
    payload: Option<&'o mut Object<'a>>,
}

impl<'a> DeserializeSeed<'a> for Members<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'a> Visitor<'a> for Members<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        self.object.members.reserve(16);
        let mut has_payload = false;
        while let Some(Key(key)) = map.next_key()? {
            let json = match &mut self.payload {
                Some(object) if key.eq_ignore_ascii_case(b"payload") => {
                    if std::mem::replace(&mut has_payload, true) {
                        return Err(M::Error::duplicate_field("payload"));
                    }
                    map.next_value_seed(Members { object, payload: None })?;
                    "{}"
                }
                _ => map.next_value::<&RawValue>()?.get(),
            };
            self.object.members.push((key, json));
        }
        Ok(())
    }
}

/// A name as bytes, so that a broken escape in an unknown field's name does no harm.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow, with = "serde_bytes")] Cow<'a, [u8]>);
