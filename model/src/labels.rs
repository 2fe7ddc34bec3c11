//! Enums that are stored and published by name.

use serde::{Deserialize, Serialize};

use crate::text::Text;

pub trait Label: Copy + 'static {
    const ALL: &'static [Self];

    fn as_str(self) -> &'static str;

    /// Finds a value by its name, in any letter case.
    fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|label| label.as_str().eq_ignore_ascii_case(name))
    }
}

/// A label that only describes: an unknown value is replaced by the default, with a warning.
pub trait Decorative: Label + Default {
    /// The `enum` label of the fallback metric.
    const ENUM: &'static str;
}

macro_rules! labels {
    ($(
        $(#[$meta:meta])*
        $name:ident $(as $metric:literal)? { $($(#[$variant_meta:meta])* $variant:ident),+ $(,)? }
    )+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name { $($(#[$variant_meta])* $variant),+ }

        impl Label for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            fn as_str(self) -> &'static str {
                match self { $(Self::$variant => stringify!($variant)),+ }
            }
        }

        $(impl Decorative for $name { const ENUM: &'static str = $metric; })?

        $crate::column::label_column!($name);
    )+};
}

labels! {
    WindowView as "WindowView" { #[default] Street, Yard, Park, Water, City }
    SchemaKind as "SchemaKind" { #[default] Plan2D, Plan3D, Furnished, FloorPlan }
    ProjectType as "ProjectType" { #[default] ResidentialComplex, ApartmentComplex, CottageVillage, BusinessCenter }
    ProjectClass as "ProjectClass" { Economy, #[default] Comfort, Business, Premium, Elite }
    ConstructionStatus as "ConstructionStatus" { Planned, #[default] UnderConstruction, Completed, Suspended }

    /// Talent reports Free, Sold or Hidden. PIN sets Reserved, Booked or Sold.
    Status { #[default] Free, Reserved, Booked, Sold, Hidden }

    /// Who decided a status or a price.
    Source { #[default] TalentSync, Crm }

    /// Where a wait for a parent stands.
    WaitState { #[default] Waiting, Expired, Resolved, ResolvedLate, Cancelled }

    /// What came of archiving or restoring a record.
    ArchiveOutcome { #[default] Done, Unchanged, Refused, NotFound }

    /// Where a dead letter stands.
    LetterState { #[default] Open, Resolved, Dismissed }
}

/// One drawing of a layout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub kind: SchemaKind,
    pub url: Text,
}

/// A layout's drawings, stored as one JSON array.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schemas(pub Vec<Schema>);
