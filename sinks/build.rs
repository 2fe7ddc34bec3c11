fn main() {
    // Cargo would otherwise miss a migration that is added.
    println!("cargo::rerun-if-changed=../migrations");
}
