//! A Talent that throttles, fails, or answers nonsense.

use std::time::Duration;

use serde_json::json;

use super::import::{BOOKMARK, OBJECT_COUNT};
use super::stand_in::*;
use crate::harness::*;

#[test]
fn retry_after_is_honoured_in_seconds_and_as_a_date_and_uses_up_no_retries() {
    let world = World::without_kafka();
    // Talent's clock is years behind.
    let date = "Date: Sun, 01 Mar 2020 10:00:00 GMT\r\nRetry-After: Sun, 01 Mar 2020 10:00:02 GMT\r\n";
    let talent = faulty("cursor=2", ["Retry-After: 2\r\n", date, ""].map(|headers| response(429, headers, "")));
    assert_eq!(world.json(&talent.import(&["--talent-retries", "0"]))["applied"], 8);
    let requests = talent.requests("cursor=2");
    assert_eq!(requests.len(), 4);
    assert!(requests[..3].windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(2)));
}

#[test]
fn a_retry_after_beyond_the_longest_wait_ends_the_import() {
    let world = World::without_kafka();
    let talent = faulty("cursor=2", [response(429, &format!("Retry-After: {}\r\n", u64::MAX), "")]);
    assert_contains(&world.fails(&talent.import(&[])), "would pass --talent-max-wait");
    assert_eq!(world.sql(BOOKMARK), "property-object 2");
}

#[test]
fn server_errors_and_dropped_connections_are_retried_up_to_a_limit() {
    let world = World::without_kafka();
    let cut_short = ok(r#"{"items": []}"#).replace("]}", "");
    let talent = faulty("cursor=2", [response(503, "", ""), String::new(), cut_short]);
    assert_eq!(world.json(&talent.import(&[]))["applied"], 8);
    assert_eq!(talent.lines("cursor=2").len(), 4);

    let talent = faulty("cursor=2", vec![response(500, "", "oops"); 9]);
    assert_contains(&world.fails(&talent.import(&["--talent-retries", "2"])), "(oops); gave up after 2 retries");
    assert_eq!(talent.lines("cursor=2").len(), 3);
    assert_eq!(world.sql(BOOKMARK), "property-object 2");
}

#[test]
fn an_answer_that_never_comes_times_out() {
    let world = World::without_kafka();
    let (_hold, held) = std::sync::mpsc::channel::<String>();
    let talent = Talent::answering(move |_| held.recv().unwrap_or_default());
    assert_contains(&world.fails(&talent.import(&["--talent-timeout", "200ms", "--talent-retries", "1"])), "timed out");
}

#[test]
fn a_malformed_page_moves_no_cursor_and_applies_nothing() {
    let world = World::without_kafka();
    let items = [&object(9, 1).value["payload"]];
    let refusals = [
        (ok("<html>Sign in</html>"), "not a JSON object in UTF-8 (<html>Sign in"),
        (ok(""), "not a JSON object"),
        (ok(r#"{"items": [{}"#), "not valid JSON"),
        (ok(json!({"data": items})), "items: expected an array"),
        (ok(json!({"items": items, "nextCursor": {}})), "nextCursor: expected text"),
        (ok(json!({"items": items, "nextCursor": "x".repeat(9_000)})), "longer than 8 KiB"),
        (ok(json!({"items": vec![0; 100_001]})), "more than 100000"),
        (ok(json!({"items": items, "nextCursor": "2"})), "loops"),
        (format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", 1_u64 << 40), "limit of 64 MiB"),
        (format!("HTTP/1.1 200 OK\r\n\r\n{}", " ".repeat(65 << 20)), "limit of 64 MiB"),
    ];
    let talent = faulty("cursor=2", refusals.iter().map(|(answer, _)| answer.clone()));
    for (_, cause) in &refusals {
        assert_contains(&world.fails(&talent.import(&[])), cause);
        assert_eq!((world.sql(OBJECT_COUNT), world.sql(BOOKMARK)), ("2".into(), "property-object 2".into()));
    }
    assert_eq!(world.json(&talent.import(&[]))["applied"], 3);
}

#[test]
fn a_list_without_an_end_is_caught() {
    let world = World::without_kafka();
    let endless = |page: fn(u32) -> serde_json::Value| {
        let mut numbers = 0..;
        let talent = Talent::answering(move |_| ok(page(numbers.next().unwrap())));
        assert_contains(&world.fails(&talent.import(&[])), "list of developers loops");
        talent.lines("").len()
    };
    assert_eq!(endless(|n| json!({"items": [developer(n, 1).value["payload"]], "nextCursor": n % 3})), 4);
    assert_eq!(endless(|n| json!({"items": [developer(1, 1).value["payload"]], "nextCursor": n})), 2);
    assert_eq!(endless(|n| json!({"items": [], "nextCursor": n})), 1_001);
}
