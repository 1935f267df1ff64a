fn main() {
    // The folder is embedded, and a macro cannot tell Cargo that a file was added.
    println!("cargo::rerun-if-changed=../../references/primitives");
}
