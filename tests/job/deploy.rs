//! The files in `deploy/` against the binary. No container is run.

use crate::harness::{assert_contains, binary, finish};

const DOCKERFILE: &str = include_str!("../../deploy/Dockerfile");
const COMPOSE: &str = include_str!("../../deploy/compose.yml");
const KUBERNETES: &str = include_str!("../../deploy/kubernetes.yml");

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).filter(|word| !word.is_empty())
}

/// What follows `key` on the first line that has it.
fn after<'a>(text: &'a str, key: &str) -> &'a str {
    text.lines().find_map(|line| Some(line.split_once(key)?.1)).unwrap_or_else(|| panic!("no {key}"))
}

#[test]
fn every_argument_and_variable_of_the_deployments_exists() {
    for (file, arguments) in [(DOCKERFILE, "CMD ["), (COMPOSE, "command: ["), (KUBERNETES, "args: [")] {
        // An unknown flag fails before `--help` is reached.
        let mut command = binary();
        command.args(words(after(file, arguments))).arg("--help");
        let help = finish(command).succeeded().stdout;
        assert_contains(&help, "talent-sync run");
        let variables: Vec<_> = words(file).filter(|word| word.starts_with("TALENT_SYNC_")).collect();
        assert!(!variables.is_empty());
        for variable in variables {
            assert!(words(&help).any(|word| word == variable), "{variable} is not a setting of `run`");
        }
    }
}

#[test]
fn the_stateful_set_names_each_of_its_pods_as_a_peer() {
    let (service, port) = (after(KUBERNETES, "serviceName: "), after(KUBERNETES, "PEER_LISTEN, value: \"0.0.0.0:"));
    let port = words(port).next().unwrap();
    let pods = 0..after(KUBERNETES, "replicas: ").parse().unwrap();
    let peers: Vec<_> = pods.map(|pod: u32| format!("talent-sync-{pod}.{service}:{port}")).collect();
    assert_contains(KUBERNETES, &format!("value: {}\n", peers.join(",")));
}

#[test]
fn the_image_is_built_by_the_rust_that_the_project_needs() {
    assert_contains(DOCKERFILE, concat!("FROM rust:", env!("CARGO_PKG_RUST_VERSION"), "-"));
}

#[test]
fn the_image_is_built_from_every_member_of_the_workspace() {
    for member in words(after(include_str!("../../Cargo.toml"), "members = [")) {
        assert_contains(include_str!("../../.dockerignore"), &format!("\n!{member}\n"));
    }
}
