//! What lookup and resolve answer.

use super::*;

#[test]
fn each_list_and_resolve_give_the_records_in_camel_case() {
    let world = World::without_kafka();
    let russia = country(1, 1).with("isoAlpha2", "RU").with("isoAlpha3", "RUS").with("defaultCurrencyId", 1);
    let job = serving(&world, &[russia, city(7, 1), currency(1, 1).with("isoCode", "RUB"), language(1, 1)]);
    let expected = json!({
        "countries": [{"id": 1, "name": "Россия", "isoAlpha2": "RU", "isoAlpha3": "RUS", "defaultCurrencyId": 1,
                       "defaultLanguageId": null, "isArchived": false}],
        "regions": [{"id": 1, "name": "Орловская область", "countryId": 1, "isArchived": false}],
        "cities": [{"id": 7, "name": "Орёл", "countryId": 1, "regionId": 1, "isArchived": false}],
        "currencies": [{"id": 1, "name": "Рубль", "isoCode": "RUB", "symbol": "₽", "isArchived": false}],
        "languages": [{"id": 1, "name": "Русский", "isoCode": "l1", "isArchived": false}],
    });
    for (list, items) in expected.as_object().unwrap() {
        assert_eq!(&lookup(&job, list)["items"], items);
    }
    let ids = json!({"countryIds": [1, 65_537], "regionIds": [1], "cityIds": [8, 7, 7, -1], "currencyIds": [1], "languageIds": [1]});
    assert_eq!(resolve(&job, ids), expected);

    let from_dotnet = "\u{feff}{\"CityIds\": [\"7\"], \"RegionIds\": null}";
    let (status, found) = call(&job, "POST", RESOLVE, from_dotnet.as_bytes());
    assert_eq!((status, &found["cities"], &found["regions"]), (200, &expected["cities"], &json!([])));
}

#[test]
fn search_is_a_plain_prefix_that_ignores_case_yo_and_the_databases_locale() {
    let world = World::without_kafka();
    assert_eq!(world.sql("SELECT lower('Ё' COLLATE \"C\")"), "Ё", "under the C locale, SQL could not do this");
    let all =
        ["Орёл", "Орехово-Зуево", "Новый Орел", "Йошкар-Ола", "Иошкар", "100% город", "1000", "a_b", "axb", r"a\b"];
    let job = serving(&world, &cities(&all));
    for (search, expected) in [
        ("орел", "Орёл"),
        ("ОРЁЛ", "Орёл"),
        ("Оре\u{308}л", "Орёл"),
        (" оре ", "Орёл, Орехово-Зуево"),
        ("орехово–з", "Орехово-Зуево"),
        ("новый+орёл", "Новый Орел"),
        ("новый\u{a0}о", "Новый Орел"),
        ("и\u{306}ош", "Йошкар-Ола"),
        ("и", "Иошкар"),
        ("рел", ""),
        ("%25", ""),
        ("100%25", "100% город"),
        ("_", ""),
        ("a_", "a_b"),
        ("a%5C", r"a\b"),
        ("%27;--%00", ""),
    ] {
        assert_eq!(names(&job, &format!("cities?search={search}")), expected, "{search}");
    }
}

#[test]
fn cities_are_filtered_and_paged_in_alphabetical_order_with_their_total() {
    let world = World::without_kafka();
    let mut events = cities(&["Ярославль", "Ёлкино", "елец", "Абакан", "Елово", "Абакан", "Жуков"]);
    events.extend([
        country(2, 1),
        city(8, 1).with("name", "Есик").in_region(2, "Алматинская область", 2),
        city(9, 1).with("name", "Астана").with("countryId", 2).with("region", Value::Null),
    ]);
    let job = serving(&world, &events);
    assert_eq!(names(&job, "cities"), "Абакан, Абакан, Астана, елец, Ёлкино, Елово, Есик, Жуков, Ярославль");
    for (query, ids, total) in [
        ("pageSize=1", "4", 9),
        ("pageSize=1&page=2", "6", 9),
        ("pageSize=4&page=3", "1", 9),
        ("pageSize=1000&page=4294967295", "", 9),
        ("countryId=2", "9, 8", 2),
        ("CountryID=2&regionId=&search=&_=1700000000", "9, 8", 2),
        ("regionId=2", "8", 1),
        ("countryId=2&regionId=2", "8", 1),
        ("countryId=1&regionId=2", "", 0),
        ("countryId=1&search=е&pageSize=2&page=2", "5", 3),
        ("countryId=99", "", 0),
    ] {
        let page = lookup(&job, &format!("cities?{query}"));
        assert_eq!((each(&page["items"], "id").as_str(), &page["total"]), (ids, &json!(total)), "{query}");
    }
    assert_eq!(names(&job, "regions?countryId=2"), "Алматинская область");
}

#[test]
fn a_standby_follows_events_from_kafka() {
    let world = World::new();
    let _writer = world.start(&[]);
    let standby = serve(&world, &[]);
    standby.wait_for_log("standby");
    world.kafka().send(&cities(&["Орёл", "Мценск"]));
    wait_for_names(&standby, "cities?regionId=1", "Мценск, Орёл");

    world.kafka().send(&[city(2, 2).with("name", "Тула").in_region(2, "Тульская область", 1)]);
    wait_for_names(&standby, "cities", "Орёл, Тула");
    assert_eq!([names(&standby, "cities?regionId=1"), names(&standby, "cities?regionId=2")], ["Орёл", "Тула"]);
    assert_eq!(names(&standby, "regions"), "Орловская область, Тульская область");
    assert_eq!(each(&resolve(&standby, json!({"cityIds": [2, 1]}))["cities"], "name"), "Тула, Орёл");
}

#[test]
fn the_openapi_document_describes_every_route_and_its_protection() {
    let world = World::without_kafka();
    let job = serving(&world, &cities(&["Орёл"]));
    let (_, document) = call_as(&job, None, "GET", "/openapi.json", b"");
    let mut described = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let path = path.replace("{type}", "cities").replace("{id}", "1");
            let status = job.request(&method.to_uppercase(), &path, None, b"").status();
            assert_eq!(status, if operation["security"].is_null() { 200 } else { 401 }, "{method} {path}");
            assert_contains(include_str!("../../../docs/http.md"), path.rsplit('/').next().unwrap());
            described += 1;
        }
    }
    assert!(described >= 13, "{described} operations");

    let schemas = &document["components"]["schemas"];
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(schemas[name].is_object(), "{name} is not described");
    }
    let fields = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(fields(&schemas["City"]["properties"]), fields(&lookup(&job, "cities")["items"][0]));
    let wanted = fields(&schemas["Wanted"]["properties"]).into_iter().map(|name| (name, json!([1]))).collect();
    assert_eq!(fields(&schemas["Resolved"]["properties"]), fields(&resolve(&job, Value::Object(wanted))));
}
