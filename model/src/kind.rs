//! The kinds of entity, their names in Kafka and Postgres, and who is whose parent.

use serde::{Deserialize, Serialize};

use crate::entities::Body;
use crate::id::Id;
use crate::labels::Label;

/// Parents come before their children. The log stores the position, so only append.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Developer,
    Project,
    Building,
    LayoutGroup,
    Layout,
    PropertyObject,
}

impl Label for Kind {
    const ALL: &'static [Self] =
        &[Self::Developer, Self::Project, Self::Building, Self::LayoutGroup, Self::Layout, Self::PropertyObject];

    fn as_str(self) -> &'static str {
        match self {
            Self::Developer => "developer",
            Self::Project => "project",
            Self::Building => "building",
            Self::LayoutGroup => "layout-group",
            Self::Layout => "layout",
            Self::PropertyObject => "property-object",
        }
    }
}

crate::column::label_column!(Kind);

impl Kind {
    /// Talent's topic, without the prefix.
    pub fn topic(self) -> String {
        format!("talent.chessboard.{}s.v1", self.as_str())
    }

    pub fn of_topic(topic: &str) -> Option<Self> {
        let name = topic.strip_prefix("talent.chessboard.")?.strip_suffix("s.v1")?;
        Self::ALL.iter().copied().find(|kind| kind.as_str() == name)
    }

    /// The table's name in schema `chessboard`.
    pub fn table(self) -> String {
        format!("{}s", self.as_str().replace('-', "_"))
    }

    pub fn has_children(self) -> bool {
        self != Self::PropertyObject
    }
}

/// Names one entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EntityRef {
    pub kind: Kind,
    pub id: Id,
}

/// The entities that must have rows before a snapshot can show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parents {
    /// The one that it inherits from. Only a developer has none.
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
            Self::Developer(_) => Parents::default(),
            Self::Project(project) => owned_by(Kind::Developer, project.developer_id),
            Self::Building(building) => owned_by(Kind::Project, building.project_id),
            Self::LayoutGroup(group) => owned_by(Kind::Project, group.project_id),
            Self::Layout(layout) => owned_by(Kind::LayoutGroup, layout.layout_group_id),
            Self::PropertyObject(object) => Parents {
                layout: object.layout_id.map(|id| EntityRef { kind: Kind::Layout, id }),
                ..owned_by(Kind::Building, object.building_id)
            },
        }
    }
}
