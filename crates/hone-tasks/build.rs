fn main() {
    // These folders are embedded, and a macro cannot tell Cargo that a file was added.
    println!("cargo::rerun-if-changed=../../tasks");
    println!("cargo::rerun-if-changed=python");
}
