//! Each entity's fields, declared once, as `column: Type = "path in the payload"`.
//!
//! To add a field, add its line here and its column in a migration. The outgoing payload names it
//! by the column, in camelCase. A `ruled` field reaches its column through a rule in
//! [`crate::row`], not by being copied. A `nested` one is another entity's, and has no column.

use chrono::NaiveDate;

use crate::amount::{Amount, Price};
pub use crate::field::Count;
use crate::id::Id;
use crate::labels::{ConstructionStatus, ProjectClass, ProjectType, Schemas, Status, WindowView};
use crate::text::{Designation, Text};

crate::declare::entities! {
    /// A company that builds.
    Developer {
        name: Text = "name",
        inn: Option<Text> = "inn",
        website: Option<Text> = "website",
    }
    + ruled {
        tenant_id: Option<Id> = "tenantId",
    }

    /// A development of one or more buildings.
    Project {
        developer_id: Id = "developerId",
        name: Text = "name",
        r#type: Option<ProjectType> = "type",
        class: Option<ProjectClass> = "class",
        construction_status: Option<ConstructionStatus> = "constructionStatus",
        address: Option<Text> = "address",
        country_id: i16 = "countryId" or 1,
        city_id: Option<i64> = "cityId",
        currency_id: Option<i16> = "currencyId",
    }

    Building {
        project_id: Id = "projectId",
        name: Text = "name",
        floors: Option<Count> = "floors",
        construction_status: Option<ConstructionStatus> = "constructionStatus",
        completion_date: Option<NaiveDate> = "completionDate",
    }

    LayoutGroup {
        project_id: Id = "projectId",
        name: Text = "name",
    }

    /// A floor plan that many flats share.
    Layout {
        layout_group_id: Id = "layoutGroupId",
        name: Text = "name",
        rooms: Option<Count> = "rooms",
        square: Option<Amount> = "square",
        living_square: Option<Amount> = "livingSquare",
        schemas: Schemas = "schemas",
    }

    /// A flat, or anything else for sale in a building.
    PropertyObject {
        building_id: Id = "buildingId",
        number: Option<Designation> = "number",
        floor: Option<i32> = "floor",
        section: Option<Designation> = "section",
        rooms: Option<Count> = "rooms",
        window_views: Box<[WindowView]> = "windowViews",
        capacity: Option<Count> = "capacity",
        layout_id: Option<Id> = "layout.id",
        total_area: Option<Amount> = "layout.square",
        living_area: Option<Amount> = "layout.livingSquare",
    }
    + ruled {
        talent_status: Status = "status",
        talent_price: Option<Price> = "price",
    }

    Country {
        name: Text = "name",
        iso_alpha2: Text = "isoAlpha2",
        iso_alpha3: Option<Text> = "isoAlpha3",
        default_currency_id: Option<i16> = "defaultCurrencyId",
        default_language_id: Option<i16> = "defaultLanguageId",
    }

    /// Talent sends none. Its snapshot is made from a city's, and has that city's version.
    Region {
        name: Text = "region.name",
        country_id: i16 = "region.countryId",
    }
    + ruled {
        source_city_id: i64 = "id",
    }

    City {
        name: Text = "name",
        country_id: i16 = "countryId",
        region_id: Option<i64> = "region.id",
    }
    + nested {
        region: Option<CityRegion> = "region",
    }

    Currency {
        name: Text = "name",
        iso_code: Text = "isoCode",
        symbol: Option<Text> = "symbol",
    }

    Language {
        name: Text = "name",
        iso_code: Text = "isoCode",
    }
}

/// A region as a city's event describes it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct CityRegion {
    pub id: i64,
    pub name: Text,
    pub country_id: i16,
}
