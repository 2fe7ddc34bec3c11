//! Which tokens the protected routes take.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::*;

const PROTECTED: [(&str, &str, &str); 7] = [
    ("POST", RESOLVE, "handbook.resolve"),
    ("POST", "/api/v1/admin/handbook/cities/1/archive", "handbook.entries.manage"),
    ("POST", "/api/v1/admin/handbook/cities/1/restore", "handbook.entries.manage"),
    ("GET", "/api/v1/admin/handbook/sync-state", "handbook.entries.manage"),
    ("GET", "/api/v1/console/market", "chessboard.console.read"),
    ("GET", "/api/v1/console/projects/1aaaaaaa-0000-4000-8000-000000000001/prices", "chessboard.console.read"),
    ("GET", "/api/v1/console/operations", "chessboard.console.read"),
];

fn attempt(job: &Job, token: Option<&str>, method: &str, path: &str) -> (u16, String) {
    let (status, json) = call_as(job, token, method, path, if path == RESOLVE { b"{}" } else { b"" });
    (status, json["detail"].to_string())
}

#[test]
fn each_protected_route_refuses_every_token_but_a_valid_one_with_its_permission() {
    let world = World::without_kafka();
    let job = serving(&world, &parents_and(cities(&["Орёл"])));
    let now = chrono::Utc::now().timestamp();
    let parts = [json!({"alg": "none", "typ": "JWT"}), claims(json!({}))];
    let unsigned = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat();
    for (method, path, permission) in PROTECTED {
        let others = PROTECTED.map(|route| route.2).into_iter().filter(|other| *other != permission);
        for (token, status, cause) in [
            (None, 401, "Authorization"),
            (Some("junk".into()), 401, "well-formed"),
            (Some(unsigned.clone()), 401, "signed JWT"),
            (Some(signed_with(b"another secret, just as long as that", json!({}))), 401, "trusted key"),
            (Some(token(json!({"exp": now - 30}))), 401, "expired"),
            (Some(token(json!({"exp": null}))), 401, "`exp`"),
            (Some(token(json!({"nbf": now + 500}))), 401, "not valid yet"),
            (Some(token(json!({"iss": "https://other.test"}))), 401, "issuer"),
            (Some(token(json!({"iss": null}))), 401, "`iss`"),
            (Some(token(json!({"aud": "billing"}))), 401, "audience"),
            (Some(token(json!({"aud": null}))), 401, "`aud`"),
            (Some(token(json!({"permissions": null}))), 403, permission),
            (Some(token(json!({"permissions": others.collect::<Vec<_>>()}))), 403, permission),
            (Some(token(json!({"permissions": format!("{permission}.not")}))), 403, permission),
        ] {
            let (found, detail) = attempt(&job, token.as_deref(), method, path);
            assert_eq!(found, status, "{path}: {cause}");
            assert_contains(&detail, cause);
        }
    }
    assert_eq!(world.sql("SELECT count(*) FROM handbook.archive_audit"), "0");
    for (method, path, permission) in PROTECTED {
        for changes in
            [json!({"permissions": permission}), json!({"permissions": [permission], "aud": ["crm", "handbook"]})]
        {
            assert_eq!(attempt(&job, Some(&token(changes)), method, path).0, 200, "{path}");
        }
    }
    assert!(!job.stop().stderr.contains(SECRET));
}

#[test]
fn a_token_that_worked_stops_working_when_it_expires() {
    let world = World::without_kafka();
    let job = serving(&world, &cities(&[]));
    let brief = token(json!({"exp": chrono::Utc::now().timestamp() + 2}));
    assert_eq!(attempt(&job, Some(&brief), "POST", RESOLVE).0, 200);
    let refusal =
        eventually(|| Some(attempt(&job, Some(&brief), "POST", RESOLVE)).filter(|found| found.0 == 401).ok_or(200));
    assert_contains(&refusal.1, "expired");
}

#[test]
fn with_no_key_protected_routes_refuse_everyone_and_lookup_works() {
    let world = World::without_kafka();
    world.import(&cities(&["Орёл"]));
    let job = world.start(&["--jwt-secret", "", "--jwks-url", ""]);
    for (method, path, _) in PROTECTED {
        assert_eq!(attempt(&job, Some(&token(json!({}))), method, path).0, 401);
        assert_eq!(attempt(&job, None, method, path).0, 401);
    }
    assert_eq!(names(&job, "cities"), "Орёл");
}
