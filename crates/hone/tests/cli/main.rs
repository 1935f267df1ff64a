//! Tests of the real binary.
//!
//! A test that needs a component which this machine lacks is reported as ignored, or fails if
//! `HONE_REQUIRE` names that component. Fixtures are in the source, so the test program can be
//! carried to a GPU machine that has no Rust, beside a copy of `hone`.

mod runner;
mod support;

/// Lists a module's tests. `name: A & B` needs those components, and `name(each target)` runs once
/// on the CPU and once on the GPU.
macro_rules! tests {
    ($($name:ident $((each $target:ident))? $(: $($need:ident)&+)?),* $(,)?) => {
        pub fn all() -> Vec<crate::runner::Test> {
            let tests = [$(
                tests!(@of $name $(each $target)?, &[$($(crate::support::Need::$need),+)?])
            ),*];
            tests.into_iter().flatten().collect()
        }
    };
    (@of $name:ident each target, $needs:expr) => {
        crate::runner::Test::on_each_target(module_path!(), stringify!($name), $needs, $name)
    };
    (@of $name:ident, $needs:expr) => {
        vec![crate::runner::Test::new(module_path!(), stringify!($name), $needs, $name)]
    };
}

mod briefs;
mod budgets;
mod builds;
mod bundles;
mod calibration;
mod clusters;
mod comparing;
mod confinement;
mod corpus;
mod crashes;
mod cuda;
mod edits;
mod exports;
mod fixes;
mod formats;
mod init;
mod jit;
mod knowledge;
mod languages;
mod ledgers;
mod limits;
mod llama;
mod memory;
mod models;
mod neighbours;
mod other_gpus;
mod outages;
mod outside;
mod patches;
mod plateaus;
mod primitives;
mod profiles;
mod published;
mod python;
mod recording;
mod research;
mod resuming;
mod reviews;
mod rivals;
mod rules;
mod scanning;
mod search;
mod services;
mod settings;
mod several_files;
mod shipped;
mod skeletons;
mod solutions;
mod stored;
mod syncing;
mod tasks;
mod trust;
mod tuning;
mod verdicts;

fn main() -> std::process::ExitCode {
    let modules = [
        briefs::all,
        budgets::all,
        builds::all,
        bundles::all,
        calibration::all,
        clusters::all,
        comparing::all,
        confinement::all,
        corpus::all,
        crashes::all,
        cuda::all,
        edits::all,
        exports::all,
        fixes::all,
        formats::all,
        init::all,
        jit::all,
        knowledge::all,
        languages::all,
        ledgers::all,
        limits::all,
        llama::all,
        memory::all,
        models::all,
        neighbours::all,
        other_gpus::all,
        outages::all,
        outside::all,
        patches::all,
        plateaus::all,
        primitives::all,
        profiles::all,
        published::all,
        python::all,
        recording::all,
        research::all,
        resuming::all,
        reviews::all,
        rivals::all,
        rules::all,
        scanning::all,
        search::all,
        services::all,
        settings::all,
        several_files::all,
        shipped::all,
        skeletons::all,
        solutions::all,
        stored::all,
        syncing::all,
        tasks::all,
        trust::all,
        tuning::all,
        verdicts::all,
    ];
    runner::run(modules.iter().flat_map(|all| all()).collect())
}
