use super::market;
use crate::harness::*;
use crate::model::stored::ANALYTICS_TABLES;

#[test]
fn every_relation_and_column_has_a_comment() {
    let world = World::without_kafka();
    world.ok(&["migrate"]);
    // Attribute 0 stands for the relation itself.
    let bare = "SELECT relname, attname FROM pg_class c CROSS JOIN generate_series(0, relnatts) number
                LEFT JOIN pg_attribute ON (attrelid, attnum) = (c.oid, number)
                WHERE relnamespace = 'analytics'::regnamespace AND relkind NOT IN ('i', 'S')
                  AND attisdropped IS NOT true AND col_description(c.oid, number) IS NULL";
    assert_eq!(world.sql(bare), "");
    world.sql("CREATE VIEW analytics.new AS SELECT 1 AS one");
    assert_eq!(world.sql(&format!("{bare} ORDER BY number")), "new -; new one");

    let tables = world.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'analytics'");
    assert!(tables.iter().all(|table| ANALYTICS_TABLES.contains(&&**table)), "the tests lack one of {tables:?}");
}

#[test]
fn views_put_names_beside_ids_and_lose_no_row_that_has_none() {
    let world = market();
    // Neither this city nor this currency is in the handbook.
    let nowhere =
        [project(4, 1).with("cityId", 9).with("currencyId", 9), building(4, 1).with("projectId", id(PROJECT, 4))];
    let flat = |version| object(11, version).with("buildingId", id(BUILDING, 4));
    world.import(&[&nowhere[..], &[flat(1), flat(2).with("status", "sold"), project(5, 1)]].concat());

    let (place, project) = ("city_name, region_name", "project_name, developer_name, city_name, region_name");
    let (in_place, in_project) = ("Орёл Орловская область", "Dunes Alpha Орёл Орловская область");
    let (building, in_building) = (format!("{project}, building_name"), format!("{in_project} Корпус"));
    let views = [
        ("projects", "analytics.project_aggregates", project, in_project),
        ("project_rooms", "analytics.project_room_aggregates", project, in_project),
        ("buildings", "analytics.building_aggregates", &building, &in_building),
        ("developers", "analytics.developer_aggregates", "developer_name", "Alpha"),
        ("city_developers", "analytics.city_developer_aggregates", "developer_name, city_name", "Alpha Орёл"),
        ("cities", "analytics.city_aggregates", place, in_place),
        ("regions", "analytics.region_aggregates", "region_name, country_name", "Орловская область Россия"),
        ("flats", "chessboard.property_objects", &building, &in_building),
        ("flat_prices", "analytics.price_history", &building, &in_building),
        ("flat_sales", "analytics.sales", project, in_project),
        ("monthly_sales", "analytics.project_sales_monthly", project, in_project),
    ];
    for (view, table, columns, names) in views {
        let named = format!("SELECT DISTINCT currency_code, {columns} FROM analytics.{view} WHERE currency_id = 2");
        assert_eq!(world.sql(&named), format!("RU2 {names}"), "{view}");
        let count = |relation: &str| world.sql(&format!("SELECT count(*) FROM {relation}"));
        assert_eq!(count(&format!("analytics.{view}")), count(table), "{view}");
    }
    assert_eq!(
        world.sql("SELECT status, price, price_per_m2 FROM analytics.flats WHERE rooms = 0"),
        "Reserved 40.00 2.00"
    );
}
