//! The handbook's records, as the API gives them.

use serde::Serialize;
use tokio_postgres::Row;
use utoipa::ToSchema;

use super::table::Scope;

pub trait Record: Serialize + Send + Sync + 'static {
    /// In schema `handbook`.
    const TABLE: &str;

    fn read(row: &Row) -> Self;
    fn name(&self) -> &str;
    fn is_archived(&self) -> bool;
    /// The narrowest filter that finds it.
    fn scope(&self) -> Scope;
}

macro_rules! records {
    ($($record:ident in $table:literal { $($field:ident: $type:ty),+ } $(by $($filter:ident),+)?;)+) => {$(
        #[derive(Serialize, ToSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $record {
            $($field: $type,)+
            is_archived: bool,
        }

        impl Record for $record {
            const TABLE: &str = $table;

            fn read(row: &Row) -> Self {
                Self { $($field: row.get(stringify!($field)),)+ is_archived: row.get("is_archived") }
            }

            fn name(&self) -> &str {
                &self.name
            }

            fn is_archived(&self) -> bool {
                self.is_archived
            }

            #[allow(clippy::needless_update)]
            fn scope(&self) -> Scope {
                Scope { $($($filter: self.$filter.into(),)+)? ..Scope::default() }
            }
        }
    )+};
}

records! {
    Country in "countries" {
        id: i16, name: String, iso_alpha2: String, iso_alpha3: Option<String>,
        default_currency_id: Option<i16>, default_language_id: Option<i16>
    };
    Region in "regions" { id: i64, name: String, country_id: i16 } by country_id;
    City in "cities" { id: i64, name: String, country_id: i16, region_id: Option<i64> } by country_id, region_id;
    Currency in "currencies" { id: i16, name: String, iso_code: String, symbol: Option<String> };
    Language in "languages" { id: i16, name: String, iso_code: String };
}
