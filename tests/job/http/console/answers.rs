//! The JSON behind the console.

use super::*;

#[track_caller]
fn ask(job: &Job, path: &str) -> Value {
    let (status, json) = call(job, "GET", &format!("/api/v1/console/{path}"), b"");
    assert_eq!(status, 200, "{json}");
    json
}

/// These fields of each record.
fn rows(records: &Value, fields: &str) -> String {
    let row =
        |record: &Value| fields.split(' ').map(|field| each(&json!([record]), field)).collect::<Vec<_>>().join(" ");
    records.as_array().unwrap().iter().map(row).collect::<Vec<_>>().join("; ")
}

#[test]
fn every_level_keeps_currencies_apart_and_money_exact() {
    let world = World::without_kafka();
    let job = serving(&world, &market());
    let level = |query: &str| rows(&ask(&job, &format!("market?{query}"))["rows"], "name currency total maxPrice");
    let both = |name| format!("{name} RU1 5 150.00; {name} RU2 1 999999999999999.99");
    assert_eq!(level(""), both("Орловская область"));
    assert_eq!(level("level=cities&regionId=1"), both("Орёл"));
    assert_eq!(level("level=cities&regionId=2"), "");
    assert_eq!(level("level=developers&cityId=1"), both("Застройщик"));
    assert_eq!(level("level=developers"), both("Застройщик").replace(" 5 ", " 6 "));
    let in_city = format!("level=projects&cityId=1&developerId={}", id(DEVELOPER, 1));
    assert_eq!(level(&in_city), "ЖК Ёлки RU1 5 150.00; ЖК Степной RU2 1 999999999999999.99");
    assert_eq!(level("level=projects&noRegion=true"), "ЖК Нигде RU1 1 100.00");
    let answer = ask(&job, &format!("market?{in_city}"));
    assert_eq!(
        rows(&json!([answer]), "region city developer projectsWithoutRegion"),
        "Орловская область Орёл Застройщик 1"
    );
    assert_eq!(answer["freshness"]["running"], true);

    for (path, status, cause) in [
        ("market?level=streets", 400, "one of regions, cities"),
        ("market?level=cities&cityId=1", 400, "does not apply to cities"),
        ("market?level=projects&developerId=7", 400, "UUID"),
        ("projects/%FF", 400, "UUID"),
        ("operations?code=NO", 400, "HOLD_CONFLICT"),
        (&format!("projects/{}", id(PROJECT, 9)), 404, "no such project"),
        (&format!("flats/{}", id(OBJECT, 9)), 404, "no such flat"),
    ] {
        let (found, problem) = call(&job, "GET", &format!("/api/v1/console/{path}"), b"");
        assert_eq!(found, status, "{path}");
        assert_contains(&problem["detail"].to_string(), cause);
    }
}

#[test]
fn the_price_trend_follows_changes_sales_and_cancellations_by_day() {
    let world = World::without_kafka();
    let on_day = |day: i64, mut event: Event| {
        event.value["occurredAt"] = json!(chrono::Utc::now() - chrono::TimeDelta::days(10 - day));
        event
    };
    let events = [
        on_day(1, object(1, 1)),
        on_day(1, object(2, 1).with("price", 300)),
        on_day(1, object(3, 1).with("price", 9_000).with("status", "sold")),
        on_day(2, object(1, 2).with("price", 200)),
        on_day(3, object(2, 2).with("price", 0).with("status", "sold")),
        on_day(4, object(4, 1).with("price", 500)),
    ];
    let job = serving(&world, &parents_and(events));
    let path = format!("projects/{}", id(PROJECT, 1));
    let trend = || each(&ask(&job, &format!("{path}/prices"))["days"], "pricePerM2");
    assert_eq!(trend(), "4.00, 5.00, 4.00, 7.00");
    world.pin(4, "pin_status = 'Sold'");
    world.settle();
    assert_eq!(trend(), "4.00, 5.00, 4.00, 7.00, 4.00");
    world.pin(4, "pin_status = NULL");
    world.settle();
    assert_eq!(trend(), "4.00, 5.00, 4.00, 7.00, 7.00");
    assert_eq!(ask(&job, &path)["avgPricePerM2"], "7.00");
    let sold = ask(&job, &format!("flats/{}", id(OBJECT, 2)));
    assert_eq!(rows(&sold["prices"], "oldPrice price"), "300.00 null; null 300.00");
    assert_eq!(rows(&sold["sales"], "units price"), "1 300.00");
}

#[test]
fn a_large_project_comes_by_building_and_page_and_its_prices_from_a_sample() {
    let world = World::without_kafka();
    let flats =
        (1..=2_500).map(|number| object(number, 1).with("buildingId", id(BUILDING, 2 + u32::from(number > 2_100))));
    let job = serving(&world, &parents_and([building(2, 1), building(3, 1)].into_iter().chain(flats)));
    let path = format!("projects/{}", id(PROJECT, 1));
    let flats = |query: &str| {
        let flats = each(&ask(&job, &format!("{path}?{query}"))["flats"], "id");
        flats.split_terminator(", ").map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
    };
    let in_building = |number| flats(&format!("buildingId={}", id(BUILDING, number))).len();
    assert_eq!((flats("").len(), (&flats("") | &flats("page=2")).len()), (2_000, 2_100));
    assert_eq!((in_building(1), in_building(3), flats("page=9").len()), (0, 400, 100));
    assert_eq!(rows(&json!([ask(&job, &format!("{path}/prices"))]), "sampled total"), "2000 2500");
}

#[test]
fn a_standby_shows_throughput_from_before_its_start_with_waits_and_explained_dead_letters() {
    let world = World::without_kafka();
    let trouble = [object(1, 1).with("buildingId", id(BUILDING, 9)), object(2, 1).with("status", "auction")];
    let _writer = serving(&world, &parents_and(trouble));
    let standby = serve(&world, &[]);
    wait_for_status(&standby, "/health/ready", 200);
    let busy_samples = || {
        let samples = ask(&standby, "operations")["history"]["samples"].take();
        samples.as_array().unwrap().iter().filter(|sample| sample["recordsPerSecond"] != 0.).count()
    };
    let before = eventually(|| Some(busy_samples()).filter(|busy| *busy > 0).ok_or("no throughput"));
    world.import(&[object(3, 1)]);
    eventually(|| (busy_samples() > before).then_some(()).ok_or("no new throughput"));

    let answer = ask(&standby, "operations");
    assert_eq!(rows(&answer["waits"], "parentId state children"), format!("{} Waiting 1", id(BUILDING, 9)));
    let shown = world.json(&["dead-letters", "show", &answer["letters"][0]["id"].to_string()]);
    assert_eq!(rows(&answer["letters"], "code detail why next"), rows(&json!([shown]), "code detail why next"));
    assert_eq!(ask(&standby, "operations?code=CHESSBOARD_SYNC_HOLD_CONFLICT")["letters"], json!([]));
}

#[test]
fn stuck_viewers_hold_two_connections_and_leave_the_job_and_its_probes_alone() {
    let world = World::without_kafka();
    let job = serving(&world, &market());
    let mut blocker = world.connect();
    blocker.batch_execute("BEGIN; LOCK analytics.region_aggregates").unwrap();
    let stuck = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'analytics.region_aggregates'::regclass
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    std::thread::scope(|threads| {
        for _ in 0..12 {
            threads.spawn(|| assert_eq!(call(&job, "GET", "/api/v1/console/market", b"").0, 503));
        }
        world.wait_for(stuck, "2");
        assert_eq!((job.get("/health/ready").0, names(&job, "cities").as_str()), (200, "Орёл"));
        assert!(world.sql(stuck).parse::<u8>().unwrap() <= 2);
    });
    world.wait_for(stuck, "0");
    drop(blocker);
    assert_eq!(each(&ask(&job, "market")["rows"], "total"), "5, 1");
}

#[test]
fn the_page_has_a_refusals_status_and_no_data_until_a_token_is_valid() {
    let world = World::without_kafka();
    let job = serving(&world, &market());
    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let signed_in = job.request("GET", "/console", Some(&token(json!({}))), b"");
    assert_eq!(signed_in.status(), 200);
    assert_contains(signed_in.headers()["content-security-policy"].to_str().unwrap(), "default-src 'none'");
    assert!(!signed_in.body().contains("Орл"));
    let script = signed_in.body().split('"').find(|part| part.ends_with("/js/main.js")).unwrap();
    let caching = |path: &str| job.request("GET", path, None, b"").headers()["cache-control"].clone();
    assert_eq!(caching(&format!("/{script}")), "max-age=31536000, immutable");
    assert_eq!(caching("/console/another-release/js/main.js"), "no-store");
    for (token, status) in [(String::new(), 401), (token(json!({"permissions": "handbook.resolve"})), 403)] {
        assert_eq!(call_as(&job, Some(&token), "GET", "/console", b"").0, status);
        let request = agent.get(format!("http://{}/console", job.address())).header("Accept", "text/html,*/*");
        let mut page = request.header("Authorization", format!("Bearer {token}")).call().unwrap();
        assert_eq!((page.status().as_u16(), &page.body_mut().read_to_string().unwrap()), (status, signed_in.body()));
    }
}
