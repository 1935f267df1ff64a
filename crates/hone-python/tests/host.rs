//! Runs the tests of the embedded Python with pytest. `pyproject.toml` lists their folders.
//!
//! They are reported as ignored where Python lacks torch or pytest, unless `HONE_REQUIRE` lists
//! `torch`.

use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Failed, Trial};

fn python() -> Command {
    let mut python = Command::new(std::env::var_os("HONE_PYTHON").unwrap_or("python3".into()));
    // Bytecode that is written into `python/` would be embedded in the binary.
    python
        .arg("-B")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    python
}

fn has_packages() -> bool {
    let probe =
        "from importlib.util import find_spec\nassert find_spec('torch') and find_spec('pytest')";
    python()
        .args(["-c", probe])
        .output()
        .is_ok_and(|output| output.status.success())
}

fn run_pytest() -> Result<(), Failed> {
    let output = python().args(["-m", "pytest", "-q"]).output()?;
    if output.status.success() {
        return Ok(());
    }
    Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

fn main() -> ExitCode {
    let required = std::env::var("HONE_REQUIRE").unwrap_or_default();
    let is_required = required.split(',').any(|component| component == "torch");
    let trial =
        Trial::test("pytest", run_pytest).with_ignored_flag(!is_required && !has_packages());
    libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit_code()
}
