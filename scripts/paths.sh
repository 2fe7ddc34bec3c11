# shellcheck shell=bash
# Sourced by the other scripts: the repository's root, and a PATH that has Rust and Postgres on it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export root

# Debian keeps the server's programs off PATH, in a folder for each version.
newest_postgres=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH:$newest_postgres

fail() {
  echo "error: $*" >&2
  exit 1
}
