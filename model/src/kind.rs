//! The kinds of entity, their names in Kafka and Postgres, and who is whose parent.

use postgres_types::Type;
use serde::{Deserialize, Serialize};

use crate::entities::Body;
use crate::id::Id;
use crate::labels::Label;

/// The two halves of the replica. Each has its own schema, topics, consumer group and metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Domain {
    Chessboard,
    Handbook,
}

impl Label for Domain {
    const ALL: &'static [Self] = &[Self::Chessboard, Self::Handbook];

    fn as_str(self) -> &'static str {
        match self {
            Self::Chessboard => "chessboard",
            Self::Handbook => "handbook",
        }
    }
}

impl Domain {
    /// Parents first.
    pub fn kinds(self) -> impl Iterator<Item = Kind> {
        Kind::ALL.iter().copied().filter(move |kind| kind.domain() == self)
    }

    /// What Talent's envelopes carry.
    pub fn contract_version(self) -> i64 {
        match self {
            Self::Chessboard => 1,
            Self::Handbook => 2,
        }
    }

    /// Without the prefix.
    pub fn consumer_group(self) -> String {
        format!("pin-{}-talent-sync", self.as_str())
    }
}

/// Parents come before their children. The log stores the position, so only append.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Developer,
    Project,
    Building,
    LayoutGroup,
    Layout,
    PropertyObject,
    Country,
    Region,
    City,
    Currency,
    Language,
}

impl Label for Kind {
    const ALL: &'static [Self] = {
        use Kind::*;
        &[Developer, Project, Building, LayoutGroup, Layout, PropertyObject, Country, Region, City, Currency, Language]
    };

    fn as_str(self) -> &'static str {
        self.names().0
    }
}

crate::column::label_column!(Kind);

impl Kind {
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Developer => ("developer", "developers"),
            Self::Project => ("project", "projects"),
            Self::Building => ("building", "buildings"),
            Self::LayoutGroup => ("layout-group", "layout-groups"),
            Self::Layout => ("layout", "layouts"),
            Self::PropertyObject => ("property-object", "property-objects"),
            Self::Country => ("country", "countries"),
            Self::Region => ("region", "regions"),
            Self::City => ("city", "cities"),
            Self::Currency => ("currency", "currencies"),
            Self::Language => ("language", "languages"),
        }
    }

    pub fn plural(self) -> &'static str {
        self.names().1
    }

    pub fn domain(self) -> Domain {
        if self < Self::Country { Domain::Chessboard } else { Domain::Handbook }
    }

    /// Every kind but regions, which arrive inside their cities.
    pub fn with_topics() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|kind| *kind != Self::Region)
    }

    /// The topic of Talent's that brings this kind, without the prefix.
    pub fn topic(self) -> String {
        match (self.domain(), self) {
            (Domain::Chessboard, _) => format!("talent.chessboard.{}.v1", self.plural()),
            (Domain::Handbook, Self::Region) => Self::City.topic(),
            (Domain::Handbook, _) => format!("handbooks.after-{}-information-update", self.as_str()),
        }
    }

    pub fn of_topic(topic: &str) -> Option<Self> {
        if let Some(rest) = topic.strip_prefix("talent.chessboard.") {
            let plural = rest.strip_suffix(".v1")?;
            return Domain::Chessboard.kinds().find(|kind| kind.plural() == plural);
        }
        let name = topic.strip_prefix("handbooks.after-")?.strip_suffix("-information-update")?;
        Self::with_topics().find(|kind| kind.domain() == Domain::Handbook && kind.as_str() == name)
    }

    /// With its schema.
    pub fn table(self) -> String {
        format!("{}.{}", self.domain().as_str(), self.plural().replace('-', "_"))
    }

    /// A condition that leaves out the rows that PIN has added to the table itself.
    pub fn talent_rows(self) -> &'static str {
        if self == Self::Developer { "sync_source = 'TalentChessboard'" } else { "true" }
    }

    pub fn id_type(self) -> Type {
        match self {
            Self::Country | Self::Currency | Self::Language => Type::INT2,
            Self::Region | Self::City => Type::INT8,
            _ => Type::UUID,
        }
    }

    pub fn has_children(self) -> bool {
        self < Self::PropertyObject || self == Self::Country
    }
}

/// Names one entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EntityRef {
    pub kind: Kind,
    pub id: Id,
}

impl EntityRef {
    pub fn numbered(kind: Kind, number: impl Into<i64>) -> Self {
        Self { kind, id: Id::from_number(number.into()) }
    }

    /// Reads what [`Self::key`] writes.
    pub fn parse(kind: Kind, key: &str) -> Option<Self> {
        match kind.id_type() {
            Type::UUID => Some(Self { kind, id: key.parse().ok()? }),
            Type::INT2 => Some(Self::numbered(kind, key.parse::<i16>().ok()?)),
            _ => Some(Self::numbered(kind, key.parse::<i64>().ok()?)),
        }
    }

    /// The id as text: a UUID on the chessboard, and a number in the handbook.
    pub fn key(self) -> String {
        match self.kind.domain() {
            Domain::Chessboard => self.id.encode(&mut [0; 36]).to_owned(),
            Domain::Handbook => self.id.number().to_string(),
        }
    }
}

impl std::fmt::Display for EntityRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.as_str(), self.key())
    }
}

/// The entities that must have rows before a snapshot can show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parents {
    /// The one that it belongs to, and inherits from.
    pub owner: Option<EntityRef>,
    pub layout: Option<EntityRef>,
}

impl Parents {
    pub fn iter(self) -> impl Iterator<Item = EntityRef> {
        self.owner.into_iter().chain(self.layout)
    }

    pub fn contains(self, parent: EntityRef) -> bool {
        self.owner == Some(parent) || self.layout == Some(parent)
    }
}

impl Body {
    pub fn parents(&self) -> Parents {
        let owned_by = |kind, id| Parents { owner: Some(EntityRef { kind, id }), layout: None };
        match self {
            Self::Project(project) => owned_by(Kind::Developer, project.developer_id),
            Self::Building(building) => owned_by(Kind::Project, building.project_id),
            Self::LayoutGroup(group) => owned_by(Kind::Project, group.project_id),
            Self::Layout(layout) => owned_by(Kind::LayoutGroup, layout.layout_group_id),
            Self::PropertyObject(object) => Parents {
                layout: object.layout_id.map(|id| EntityRef { kind: Kind::Layout, id }),
                ..owned_by(Kind::Building, object.building_id)
            },
            Self::City(city) => owned_by(Kind::Country, Id::from_number(city.country_id.into())),
            Self::Developer(_) | Self::Country(_) | Self::Region(_) | Self::Currency(_) | Self::Language(_) => {
                Parents::default()
            }
        }
    }
}
