//! Tests of the real binary.
//!
//! A test that needs a component which this machine lacks is reported as ignored, or fails if
//! `HONE_REQUIRE` names that component. Fixtures are in the source, so the test program can be
//! carried to a GPU machine that has no Rust, beside a copy of `hone`.

mod support;

use libtest_mimic::{Arguments, Trial};

use crate::support::Need;

/// Lists a module's tests. `name: A & B` needs those components, and `name(each target)` runs once
/// on the CPU and once on the GPU.
macro_rules! tests {
    ($($name:ident $((each $target:ident))? $(: $($need:ident)&+)?),* $(,)?) => {
        pub fn all() -> Vec<libtest_mimic::Trial> {
            [$(tests!(@trials $name $(each $target)? $(: $($need)+)?)),*].into_iter().flatten().collect()
        }
    };
    (@trials $name:ident each target $(: $($need:ident)+)?) => {{
        let needs = [$($(crate::support::Need::$need,)+)? crate::support::Need::Gpu];
        let (cpu, cuda) = (concat!(stringify!($name), "::cpu"), concat!(stringify!($name), "::cuda"));
        vec![
            crate::trial(module_path!(), cpu, &needs[..needs.len() - 1], || $name(crate::support::CPU)),
            crate::trial(module_path!(), cuda, &needs, || $name(crate::support::CUDA)),
        ]
    }};
    (@trials $name:ident $(: $($need:ident)+)?) => {
        vec![crate::trial(module_path!(), stringify!($name), &[$($(crate::support::Need::$need),+)?], $name)]
    };
}

mod budgets;
mod builds;
mod bundles;
mod calibration;
mod clusters;
mod confinement;
mod crashes;
mod cuda;
mod edits;
mod exports;
mod formats;
mod init;
mod knowledge;
mod languages;
mod ledgers;
mod limits;
mod models;
mod other_gpus;
mod outside;
mod patches;
mod primitives;
mod profiles;
mod published;
mod python;
mod recording;
mod research;
mod reviews;
mod rules;
mod search;
mod services;
mod settings;
mod several_files;
mod shipped;
mod solutions;
mod syncing;
mod tasks;
mod trust;
mod tuning;
mod verdicts;

fn trial(module: &str, name: &str, needs: &[Need], test: fn()) -> Trial {
    let name = format!("{}::{name}", module.trim_start_matches("cli::"));
    // One that may be missing excuses the test, whatever else it needs.
    match needs
        .iter()
        .copied()
        .filter(|need| !need.is_met())
        .min_by_key(|need| need.is_required())
    {
        Some(missing) => Trial::test(name, move || {
            Err(format!("{} is missing", missing.name()).into())
        })
        .with_ignored_flag(!missing.is_required()),
        None => Trial::test(name, move || {
            test();
            Ok(())
        }),
    }
}

fn main() -> std::process::ExitCode {
    let modules = [
        budgets::all,
        builds::all,
        bundles::all,
        calibration::all,
        clusters::all,
        confinement::all,
        crashes::all,
        cuda::all,
        ledgers::all,
        limits::all,
        models::all,
        edits::all,
        exports::all,
        formats::all,
        init::all,
        knowledge::all,
        languages::all,
        other_gpus::all,
        outside::all,
        patches::all,
        primitives::all,
        profiles::all,
        published::all,
        python::all,
        recording::all,
        research::all,
        reviews::all,
        rules::all,
        search::all,
        services::all,
        settings::all,
        several_files::all,
        shipped::all,
        solutions::all,
        syncing::all,
        tasks::all,
        trust::all,
        tuning::all,
        verdicts::all,
    ];
    libtest_mimic::run(
        &Arguments::from_args(),
        modules.iter().flat_map(|all| all()).collect(),
    )
    .exit_code()
}
