//! Identifiers and versions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

/// A UUID, held as two words so that it compares quickly and in Postgres's order, or a handbook
/// record's number. Its entity's kind tells which.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
// An optional id, or one beside its kind, then takes 20 bytes and not 24. There are millions of those.
#[repr(Rust, packed(4))]
pub struct Id(u64, u64);

impl From<Uuid> for Id {
    fn from(uuid: Uuid) -> Self {
        let (high, low) = uuid.as_u64_pair();
        Self(high, low)
    }
}

impl From<Id> for Uuid {
    fn from(id: Id) -> Self {
        Uuid::from_u64_pair(id.0, id.1)
    }
}

impl Id {
    pub fn from_number(number: i64) -> Self {
        Self(0, number as u64)
    }

    pub fn number(self) -> i64 {
        self.1 as i64
    }

    pub fn encode(self, buffer: &mut [u8; 36]) -> &str {
        Uuid::from(self).hyphenated().encode_lower(buffer)
    }
}

impl FromStr for Id {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Uuid::try_parse(text).map(Self::from)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.encode(&mut [0; 36]))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Uuid::from(*self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Uuid::deserialize(deserializer).map(Self::from)
    }
}

/// Talent's version of an entity: 0 or more, and higher is newer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub i64);

/// One run of an operator's command, such as an import, whose events are counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CommandId(pub i32);
