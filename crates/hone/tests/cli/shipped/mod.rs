//! What is shipped is right wherever the user's code was. Each folder here has a task, a kernel
//! that takes every liberty that its verdict allows, and calls that go beyond what was verified.

use std::fs;
use std::process::Command;

use include_dir::{Dir, include_dir};
use serde_json::json;

use crate::support::kernels::{HONEST, softplus, softplus_task};
use crate::support::{CPU, Output, Place, assert_holds, interpreter, is_unshared};

tests! {
    a_c_library_guards_scalars_and_memory_and_brings_its_headers,
    a_kernel_inside_a_package_is_guarded_and_brings_the_package: Torch,
    packed_weights_follow_those_that_are_passed: Torch,
    each_instance_of_a_module_has_its_own_plan: Torch,
    a_remembered_call_of_c_is_guarded_like_the_first: Torch,
    a_remembered_call_of_python_is_guarded_like_the_first: Torch,
    a_patched_module_follows_changes_to_its_submodules: Torch,
    a_solution_guards_scalars_and_serves_its_ranges: Torch,
    a_training_script_gets_a_package_and_a_patch_with_gradients: Torch,
    gradients_that_cannot_be_judged_leave_a_forward_task: Torch,
    a_programs_regions_are_swapped_in_and_out: Torch,
    torchs_own_layer_is_swapped_in_each_configuration_and_never_patched: Torch,
    a_function_that_reads_a_module_is_served_while_it_reads_the_same: Torch,
    a_folder_of_tasks_with_no_result_is_refused,
    a_full_disk_is_the_machines_fault_and_is_left_as_it_was: Namespaces,
}

static TASKS: Dir = include_dir!("$CARGO_MANIFEST_DIR/tests/cli/shipped");

/// A folder with one of these tasks, and a run of it that waits for a kernel.
fn started(folder: &str, task: &str) -> Place {
    let place = with_files_of(folder);
    place.start_manual_run(&[task, "--target", "cpu"]);
    place
}

fn with_files_of(folder: &str) -> Place {
    let place = Place::new();
    for file in files_in(TASKS.get_dir(folder).unwrap()) {
        place.write(
            file.path().strip_prefix(folder).unwrap().to_str().unwrap(),
            file.contents(),
        );
    }
    place
}

fn files_in<'a>(folder: &'a Dir<'a>) -> Vec<&'a include_dir::File<'a>> {
    folder
        .files()
        .chain(folder.dirs().flat_map(files_in))
        .collect()
}

fn win(place: &Place, kernel: &str) {
    place.json(&["submit", "last", kernel, "-m", "Do it once"]);
    assert_eq!(
        place.json(&["finish"])["confirmed"],
        true,
        "{:#}",
        place.json(&["ledger", "attempts"])
    );
}

/// Into `out`, where no file may name the place.
fn export(place: &Place) {
    let exported = place.json(&["export", "last", "-o", "out"]);
    assert_eq!(exported["no_package"], json!(null));
    let name = place
        .path("")
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned();
    for file in exported["files"].as_array().unwrap() {
        let text = fs::read_to_string(place.path("out").join(file.as_str().unwrap())).unwrap();
        assert!(!text.contains(&name), "{file} has a path:\n{text}");
    }
}

fn apply_patch(place: &Place) {
    let mut patch = Command::new("git");
    patch.args(["apply", "out/change.patch"]);
    Output::of(patch.current_dir(place.path(""))).exits(0);
}

fn python(place: &Place, search_path: &str, args: &[&str]) {
    let mut command = Command::new(interpreter());
    Output::of(
        command
            .args(args)
            .current_dir(place.path(""))
            .env("PYTHONPATH", search_path),
    )
    .exits(0);
}

fn a_training_script_gets_a_package_and_a_patch_with_gradients() {
    let place = with_files_of("training");
    let init = [
        "init",
        "gated.py::Gated",
        "-o",
        "task",
        "--json",
        "--target",
        "cpu",
    ];
    let made = place.run(&[&init[..], &["--", &interpreter(), "train.py"]].concat());
    let backward = &made.exits(0).json()["recorded"]["backward"];
    assert_eq!(*backward, json!(["x", "gain"]));
    place.start_manual_run(&["task", "--target", "cpu"]);
    win(&place, "edit.py");
    export(&place);
    apply_patch(&place);
    python(&place, "out", &["calls.py"]);
}

fn a_programs_regions_are_swapped_in_and_out() {
    let place = with_files_of("program");
    let mut regions = Vec::new();
    for (file, name) in [("serve.py", "Block"), ("layers.py", "halves")] {
        let kernel = format!("{file}::{name}");
        let task = format!("tasks/{name}");
        let init = ["init", &kernel, "-o", &task, "--target", "cpu", "--"];
        place
            .run(&[&init[..], &[&interpreter(), "serve.py"]].concat())
            .exits(0);
        place.start_manual_run(&[&task, "--target", "cpu"]);
        win(&place, &format!("edit/{}.py", name.to_lowercase()));
        regions.push(json!({ "name": name, "share": 0.25, "calls": 3, "task": name }));
    }
    regions.push(json!({ "name": "lost", "share": 0.1, "calls": 1, "task": "lost" }));
    let scan = json!({ "seconds": 1.0, "regions": regions });
    place.write("tasks/scan.json", scan.to_string());

    let exported = place.json(&["export", "tasks", "-o", "out/fast", "--hf-kernels"]);
    assert_eq!(exported["regions"][1]["share"], 0.25);
    assert_eq!(exported["left_out"][0]["name"], "lost");
    let build = place.path("out/fast/hf-kernels/build/torch-cpu");
    assert!(build.join("fast/regions.json").is_file());

    let mut script = Command::new(interpreter());
    script.arg("serve.py").current_dir(place.path(""));
    let counts = Output::of(script.env("PYTHONPATH", "site:out/fast"));
    let expected = json!({
        "Block": { "fast": 3, "fallback": 0 },
        "halves": { "fast": 2, "fallback": 1 },
    });
    assert_eq!(counts.exits(0).json(), expected);
    python(&place, "out/fast", &["calls.py"]);
}

fn torchs_own_layer_is_swapped_in_each_configuration_and_never_patched() {
    let place = with_files_of("layers");
    let scan = ["scan", "--target", "cpu", "--", &interpreter(), "serve.py"];
    place.run(&scan).exits(0);
    place.start_manual_run(&["tasks/MaxPool2d", "--target", "cpu"]);
    win(&place, "edit.py");
    place.json(&["export", "tasks", "-o", "out/fast"]);
    python(&place, "out/fast", &["calls.py"]);

    place.json(&["export", "last", "-o", "alone"]);
    assert_holds(&place.read("alone/PULL_REQUEST.md"), "torch's own class");
}

fn a_function_that_reads_a_module_is_served_while_it_reads_the_same() {
    let place = with_files_of("attention");
    let scan = ["scan", "--target", "cpu", "--", &interpreter(), "serve.py"];
    place.run(&scan).exits(0);
    place.start_manual_run(&["tasks/attend", "--target", "cpu"]);
    win(&place, "edit.py");
    place.json(&["export", "tasks", "-o", "fast"]);
    python(&place, "fast", &["calls.py", "apply"]);

    export(&place);
    apply_patch(&place);
    python(&place, "", &["calls.py", "patch"]);
}

fn a_folder_of_tasks_with_no_result_is_refused() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    for file in ["task.toml", "kernel.c", "reference.c"] {
        place.write(&format!("tasks/a/{file}"), place.read(file));
    }
    let export = ["export", "tasks"];
    for (task, why) in [("a", "it has not been run"), ("..", "is not within")] {
        let region = json!({ "name": "A", "share": 1.0, "calls": 1, "task": task });
        let scan = json!({ "seconds": 1.0, "regions": [region] });
        place.write("tasks/scan.json", scan.to_string());
        place.run(&export).refuses(why);
    }
    place.write("tasks/scan.json", "{");
    place.run(&export).refuses("scan.json");
    assert!(!place.path("fast").exists());
}

fn gradients_that_cannot_be_judged_leave_a_forward_task() {
    let place = with_files_of("training");
    for name in ["lookup", "penalized"] {
        let kernel = format!("unjudged.py::{name}");
        let init = ["init", &kernel, "--json", "--target", "cpu", "--"];
        let made = place.run(&[&init[..], &[&interpreter(), "train_unjudged.py"]].concat());
        let recorded = &made.exits(0).json()["recorded"];
        assert_eq!(recorded["gradients"], true);
        assert!(recorded["backward"].is_null());
    }
}

fn a_c_library_guards_scalars_and_memory_and_brings_its_headers() {
    let place = started("scalars", ".");
    // The compiler's complaint names the header by its whole path.
    place
        .write("broken.c", "typedef int real_t;\n#include <affine.h>\n")
        .run(&["submit", "last", "broken.c", "-m", "Break it"]);
    win(&place, "edit.c");
    export(&place);
    assert_holds(&place.read("out/ledgers/attempts.csv"), "real.h");
    fs::remove_dir_all(place.path("headers")).unwrap();
    let script = "n=out/shift_kernel/native; sh $n/build.sh && cc main.c -I$n -L$n -lshift_kernel \
                  && LD_LIBRARY_PATH=$n ./a.out";
    Output::of(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(place.path("")),
    )
    .exits(0);
}

fn a_kernel_inside_a_package_is_guarded_and_brings_the_package() {
    let place = started("inside", ".");
    win(&place, "edit");
    export(&place);
    python(&place, "out", &["calls.py"]);
    fs::remove_dir_all(place.path("mylib")).unwrap();
    python(
        &place,
        "out",
        &["out/test_kernel.py", "Kernel.test_eagerly"],
    );
}

fn packed_weights_follow_those_that_are_passed() {
    let place = started("packed", "gated.py");
    win(&place, "new.py");
    export(&place);
    place.json(&["solution"]);
    python(&place, "out", &["calls.py"]);
}

fn each_instance_of_a_module_has_its_own_plan() {
    let place = started("widths", ".");
    place.write(
        "edit.py",
        place.read("norm.py").replace("range(30)", "range(1)"),
    );
    win(&place, "edit.py");
    export(&place);
    python(&place, "out", &["calls.py"]);
}

fn assert_remembered_calls_are_guarded(kernel: &str) {
    let place = started("repeated", ".");
    win(&place, kernel);
    export(&place);
    python(&place, "out", &["calls.py"]);
}

fn a_remembered_call_of_c_is_guarded_like_the_first() {
    assert_remembered_calls_are_guarded("edit.c");
}

fn a_remembered_call_of_python_is_guarded_like_the_first() {
    assert_remembered_calls_are_guarded("edit.py");
}

fn a_patched_module_follows_changes_to_its_submodules() {
    let place = started("nested", ".");
    let edited = place.read("net.py").replace("time.sleep(0.002)", "pass");
    place.write("edit/net.py", edited);
    win(&place, "edit/net.py");
    export(&place);
    Output::of(
        Command::new("git")
            .args(["apply", "out/change.patch"])
            .current_dir(place.path("")),
    )
    .exits(0);
    python(&place, "", &["calls.py"]);
}

fn a_solution_guards_scalars_and_serves_its_ranges() {
    let place = started("trace", "definition.json");
    win(&place, "edit.py");
    place.json(&["solution"]);
    python(&place, "", &["calls.py"]);
}

fn a_full_disk_is_the_machines_fault_and_is_left_as_it_was() {
    if !is_unshared(
        "shipped::a_full_disk_is_the_machines_fault_and_is_left_as_it_was",
        &["--mount"],
    ) {
        return;
    }
    let place = started("scalars", ".");
    win(&place, "edit.c");
    let disk = place.path("disk");
    fs::create_dir(&disk).unwrap();
    Output::of(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=1m", "tmpfs"])
            .arg(&disk),
    )
    .exits(0);
    place.write("disk/filler", vec![0; (1 << 20) - (32 << 10)]);
    assert_holds(
        &place
            .run(&["export", "last", "-o", "disk/a/b"])
            .exits(3)
            .stderr,
        "No space left",
    );
    assert_eq!(disk.read_dir().unwrap().count(), 1);
    fs::remove_file(disk.join("filler")).unwrap();
    place
        .run(&["export", "last", "-o", "task.toml/a"])
        .refuses("cannot write");
    place.json(&["export", "last", "-o", "disk"]);
    assert!(disk.join("README.md").is_file());
    Output::of(Command::new("umount").arg(&disk)).exits(0);
}
