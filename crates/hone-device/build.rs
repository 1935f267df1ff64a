fn main() {
    println!("cargo::rerun-if-changed=src/ops/cpu.c");
    println!("cargo::rerun-if-changed=src/ops/ops.h");
    // Optimized in debug builds too: every element of every test's tensors passes through it.
    cc::Build::new()
        .file("src/ops/cpu.c")
        .opt_level(3)
        .flag("-fno-math-errno")
        .flag("-ffp-contract=off")
        .compile("hone_ops");
}
