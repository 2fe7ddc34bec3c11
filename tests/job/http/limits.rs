//! Bad requests, large ones, slow clients and too many of them.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

fn connect(address: &str, request: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    socket
}

/// Everything that the server sends until it closes the connection.
fn answer(mut socket: TcpStream) -> String {
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

fn resolve_head(framing: &str) -> String {
    format!("POST {RESOLVE} HTTP/1.1\r\nAuthorization: Bearer {}\r\n{framing}\r\n\r\n", token(json!({})))
}

#[test]
fn a_bad_request_gets_a_problem_that_names_the_parameter() {
    let world = World::without_kafka();
    let job = serving(&world, &cities(&["Орёл"]));
    let named = |method, path: &str, body: &[u8]| {
        let (status, problem) = call(&job, method, path, body);
        let parameter = problem["parameter"].as_str().unwrap_or_default();
        assert_contains(problem["detail"].as_str().unwrap(), parameter);
        format!("{status} {parameter}")
    };
    for (query, parameter) in [
        ("cities?page=0", "page"),
        ("cities?page=1.5", "page"),
        ("cities?page=99999999999999999999", "page"),
        ("cities?page=1&PAGE=2", "page"),
        ("cities?pageSize=0", "pageSize"),
        ("cities?pageSize=1001", "pageSize"),
        ("cities?countryId=RU", "countryId"),
        ("cities?countryId=32768", "countryId"),
        ("cities?regionId=1,2", "regionId"),
        ("cities?country_id=1", "country_id"),
        ("cities?search=%CE%F0%B8%EB", "search"),
        (&format!("cities?search={}", "a".repeat(201)), "search"),
        ("currencies?search=a", "search"),
    ] {
        assert_eq!(named("GET", &format!("/api/v1/handbook/{query}"), b""), format!("400 {parameter}"), "{query}");
    }
    for (body, parameter) in [
        (&b""[..], "body"),
        (b"[1]", "body"),
        (b"{\"cityIds\": [1", "body"),
        (b"{\"\xff\": []}", "body"),
        (br#"{"cityId": [1]}"#, "cityId"),
        (br#"{"cityIds": 1}"#, "cityIds"),
        (br#"{"cityIds": [1], "CityIds": [2]}"#, "cityIds"),
        (br#"{"cityIds": [1], "cityIds": [2]}"#, "cityIds"),
        (br#"{"cityIds": [1, null]}"#, "cityIds[1]"),
        (br#"{"regionIds": [1.5]}"#, "regionIds[0]"),
        (br#"{"countryIds": [9223372036854775808]}"#, "countryIds[0]"),
        (format!(r#"{{"cityIds": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000)).as_bytes(), "cityIds[0]"),
    ] {
        assert_eq!(named("POST", RESOLVE, body), format!("400 {parameter}"));
    }
    for (target, parameter) in [
        ("projects/1", "type"),
        ("%FF/1", "type"),
        ("cities/one", "id"),
        ("countries/65537", "id"),
        ("cities/%FF", "id"),
    ] {
        assert_eq!(named("POST", &format!("{ADMIN}/{target}/archive"), b""), format!("400 {parameter}"));
    }
    assert_eq!([named("GET", "/api/v1/handbook/streets", b""), named("GET", RESOLVE, b"")], ["404 ", "405 "]);
    assert_eq!(job.request("GET", RESOLVE, None, b"").headers()["allow"], "POST");
    let badly_framed = resolve_head("Transfer-Encoding: chunked") + "zz\r\n";
    assert_contains(&answer(connect(&job.address(), &badly_framed)), r#""parameter":"body""#);
}

#[test]
fn requests_work_up_to_their_limits_and_are_refused_beyond() {
    let world = World::without_kafka();
    let job = serving(&world, &cities(&["Орёл"; 1_001]));
    let count = |records: &Value| records.as_array().unwrap().len();
    assert_eq!(
        [lookup(&job, "cities"), lookup(&job, "cities?pageSize=1000")].map(|page| count(&page["items"])),
        [50, 1_000]
    );

    let ids: Vec<_> = (1..=10_000).collect();
    assert_eq!(count(&resolve(&job, json!({"cityIds": ids}))["cities"]), 1_001);
    let (status, problem) =
        call(&job, "POST", RESOLVE, json!({"countryIds": [1], "cityIds": ids}).to_string().as_bytes());
    assert_eq!((status, &problem["parameter"]), (400, &json!("cityIds")));

    let padded = |bytes: usize| call(&job, "POST", RESOLVE, format!("{{}}{}", " ".repeat(bytes - 2)).as_bytes()).0;
    assert_eq!((padded(512 << 10), padded((512 << 10) + 1)), (200, 413));
}

#[test]
fn a_client_that_stalls_loses_its_connection() {
    let world = World::without_kafka();
    let job = serve(&world, &["--http-timeout", "1s"]);
    let address = job.address();
    let [silent, mid_head, mid_body] =
        ["", "GET /health/live HTTP/1.1\r\nHo", &(resolve_head("Content-Length: 9") + "{")]
            .map(|request| connect(&address, request));
    assert_eq!([answer(silent), answer(mid_head)], ["", ""]);
    assert_contains(&answer(mid_body), r#""status":408"#);

    // It asks for more than the sockets can hold, and reads nothing.
    let mut deaf = connect(&address, "");
    deaf.set_write_timeout(Some(PATIENCE)).unwrap();
    let cut_off =
        std::iter::repeat_with(|| deaf.write_all(b"GET /openapi.json HTTP/1.1\r\n\r\n")).find_map(Result::err);
    assert_ne!(cut_off.unwrap().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn connections_beyond_the_limit_are_told_so_until_there_is_room() {
    let world = World::without_kafka();
    let job = serve(&world, &["--http-timeout", "5m"]);
    let address = job.address();
    let served = |_| {
        let mut socket = connect(&address, "GET /health/live HTTP/1.1\r\n\r\n");
        let mut start = [0; 12];
        socket.read_exact(&mut start).unwrap();
        assert_eq!(&start, b"HTTP/1.1 200");
        socket
    };
    let mut open: Vec<_> = (0..512).map(served).collect();
    let (status, problem) = call_as(&job, None, "GET", "/openapi.json", b"");
    assert_eq!((status, &problem["detail"]), (503, &json!("This server has too many connections.")));
    assert_eq!(job.get("/health/live").0, 200);
    open.pop();
    wait_for_status(&job, "/openapi.json", 200);
}
