//! Patches C, C++ and CUDA. The kernel replaces the user's code if it can, and otherwise goes into
//! a header of its own behind a guard.

mod entry;
mod guard;
mod kernel_header;
mod predicate;
mod primitives;
mod replacement;
mod unit;

use hone_core::header::bare_name;
use hone_core::{Error, Result, Target, text};

use self::entry::CEntry;
use self::unit::Unit;
use super::inputs::{Change, PatchInputs};

/// These flags only steer the optimizer, so the code is right without them.
const TUNING_FLAGS: [&str; 8] = [
    "-O",
    "-f",
    "-mtune",
    "-mprefer",
    "--use_fast_math",
    "-use_fast_math",
    "--maxrregcount",
    "-maxrregcount",
];

pub fn change(inputs: &PatchInputs) -> Result<Change> {
    let PatchInputs { task, winner, .. } = inputs;
    let old_unit = Unit::read(&inputs.original, inputs.main())?;
    let new_unit = Unit::read(&inputs.optimized, inputs.main())?;
    let old = CEntry::find(task, &task.baseline, &old_unit)?;
    let new = CEntry::find(task, winner.kernel, &new_unit)?;
    if !hone_core::variations::launches_like_baseline(task, winner.kernel, winner.device.sm_count) {
        return Err(Error::input(
            "the kernel needs another launch or workspace than your own caller gives it",
        ));
    }
    check_build(&old, &new)?;
    check_call(&old, &new)?;

    let mut change = match replacement::obstacle(inputs, &old, &new) {
        None => replacement::change(inputs, &old),
        Some(why) if old.header.declares_launch() || old.is_launcher() => {
            return Err(Error::input(format!(
                "{why}, and only a plain host function can be given a guard"
            )));
        }
        Some(why) => guard::change(inputs, &old, &new, &why)?,
    };
    let architecture = match task.target {
        Target::Cpu => "-march=native".to_owned(),
        Target::Cuda => format!("-arch={}", winner.device.architecture),
    };
    let flags = text::join([&architecture].into_iter().chain(&new.header.flags), " ");
    let caveat = format!("It was built with `-O3 {flags}`.");
    change.caveats.push(caveat);
    primitives::add_headers(&mut change.files, winner.kernel);
    Ok(change)
}

/// The user's program keeps its own compiler flags and its own setup.
fn check_build(old: &CEntry, new: &CEntry) -> Result<()> {
    for flag in &new.header.flags {
        let is_tuning =
            TUNING_FLAGS.iter().any(|start| flag.starts_with(start)) && !flag.contains("openmp");
        if !is_tuning && !old.header.flags.contains(flag) {
            return Err(Error::input(format!(
                "the kernel is built with `{flag}`, and your own build is not"
            )));
        }
    }
    let setup_code = |entry: &CEntry| {
        let name = bare_name(entry.header.setup.as_deref()?);
        Some(entry.unit.code_of(name).join(" "))
    };
    if new.header.setup.is_some() && setup_code(new) != setup_code(old) {
        return Err(Error::input(
            "the kernel needs another `setup` than your own program gives it",
        ));
    }
    Ok(())
}

/// The judge must have passed every parameter, and it never looks at a return value.
fn check_call(old: &CEntry, new: &CEntry) -> Result<()> {
    if old.is_launcher() {
        return Ok(());
    }
    let name = old.name();
    if old.function.parameters.len() != old.arguments.len() {
        return Err(Error::input(format!(
            "`{name}` has parameters that the task does not give"
        )));
    }
    if !old.function.returns_void() && old.return_values() != new.return_values() {
        return Err(Error::input(format!(
            "what `{name}` returns has changed, and is not judged"
        )));
    }
    Ok(())
}
