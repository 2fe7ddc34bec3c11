//! Where the bearer token comes from, and where it must not go.

use super::stand_in::*;
use crate::harness::*;

const TOKEN: &str = "s3cret-t0ken-of-talent";
const NO_VARIABLE: &[(&str, &str)] = &[("TALENT_SYNC_TALENT_TOKEN", "")];

/// Runs with the token in its variable and every log line on, and checks that none shows it.
fn run(world: &World, arguments: &[&str], variables: &[(&str, &str)]) -> Finished {
    let mut command = world.command(arguments);
    command.env("TALENT_SYNC_TALENT_TOKEN", TOKEN).env("TALENT_SYNC_LOG", "trace").envs(variables.iter().copied());
    let finished = finish(command);
    assert!(!finished.stdout.contains("s3cret") && !finished.stderr.contains("s3cret"), "{}", finished.stderr);
    finished
}

fn tokens(talent: &Talent) -> Vec<String> {
    let mut tokens: Vec<_> =
        talent.requests("").iter().map(|request| request.headers["authorization"].clone()).collect();
    tokens.dedup();
    tokens
}

#[test]
fn the_token_comes_from_its_variable_or_a_file_and_passes_no_proxy() {
    let (world, talent, proxy) = (World::without_kafka(), Talent::holding(catalogue()), Talent::holding(vec![]));
    run(&world, &talent.import(&[]), &[("HTTP_PROXY", &proxy.url), ("NO_PROXY", ""), ("no_proxy", "")]).succeeded();
    let saved = file("\u{feff}from-a-file\r\n".as_bytes());
    run(&world, &talent.import(&["--talent-token-file", saved.path().to_str().unwrap()]), NO_VARIABLE).succeeded();
    assert_eq!(tokens(&talent), [format!("Bearer {TOKEN}"), "Bearer from-a-file".into()]);
    assert!(proxy.lines("").is_empty());
}

#[test]
fn the_token_is_not_printed_even_when_talent_or_the_user_puts_it_in_the_wrong_place() {
    let world = World::without_kafka();
    let talent = faulty("", [response(401, "", &format!("bad token {TOKEN}")), ok(format!("{TOKEN}?"))]);
    let error = |arguments: &[&str]| run(&world, arguments, &[]).failed();
    assert_contains(&error(&talent.import(&[])), "401 Unauthorized; check TALENT_SYNC_TALENT_TOKEN");
    assert_contains(&error(&talent.import(&[])), "a malformed page");
    let as_path = run(&world, &talent.import(&["--talent-token-file", TOKEN]), NO_VARIABLE);
    assert_contains(&as_path.failed(), "cannot use the file that --talent-token-file names");
    for url in [talent.url.replace("//", &format!("//me:{TOKEN}@")), format!("{}?key={TOKEN}", talent.url)] {
        assert_contains(&error(&["import", "--talent-url", &url]), "must have no user, password, query");
    }
    let two_lines = run(&world, &talent.import(&[]), &[("TALENT_SYNC_TALENT_TOKEN", "s3cret\nmore")]);
    assert_contains(&two_lines.failed(), "one word of printable ASCII");
    assert_eq!(talent.lines("").len(), 2);
}

#[test]
fn a_redirect_is_not_followed() {
    let (world, elsewhere) = (World::without_kafka(), Talent::holding(catalogue()));
    let talent = faulty("", [response(307, &format!("Location: {}/developers\r\n", elsewhere.url), "")]);
    assert_contains(&run(&world, &talent.import(&[]), &[]).failed(), "redirects are not followed");
    assert!(elsewhere.lines("").is_empty());
}

#[test]
fn the_token_goes_unencrypted_beyond_loopback_only_on_request() {
    let (world, talent) = (World::without_kafka(), Talent::holding(catalogue()));
    // Not a loopback address, yet it reaches the stand-in.
    let url = talent.url.replace("127.0.0.1", "0.0.0.0");
    assert_contains(&run(&world, &["import", "--talent-url", &url], &[]).failed(), "would get the token unencrypted");
    assert!(talent.lines("").is_empty());
    run(&world, &["import", "--talent-url", &url, "--talent-allow-http"], &[]).succeeded();
    assert_eq!(tokens(&talent), [format!("Bearer {TOKEN}")]);
}
