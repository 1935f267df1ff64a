//! Several `hone` processes on one device, and a run's judge between its commands.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::kernels::{HONEST, delayed, slow_task, softplus, softplus_task, softplus_with};
use crate::support::{CPU, Output, Place, Running, Target, cluster, until};

tests! {
    a_check_waits_while_another_measures,
    a_check_waits_until_there_is_memory_for_it,
    a_race_does_not_wait_for_anothers_build(each target): Torch,
    an_autotuner_has_the_device_to_itself_until_it_has_measured(each target): Torch,
    a_timeout_beside_others_is_tried_again_alone(each target),
    a_runs_judge_is_kept_until_the_run_ends,
    a_judge_that_no_longer_suits_is_ended,
    a_kept_judge_sees_an_edited_header,
    a_kept_judge_holds_none_of_its_callers_files,
}

/// Commands that share a device's locks.
struct Machine {
    locks: TempDir,
}

/// A task's folder on a [`Machine`], with a scratch folder of its own.
struct User<'a> {
    machine: &'a Machine,
    place: Place,
    scratch: TempDir,
}

impl Machine {
    fn new() -> Self {
        let locks = TempDir::new().unwrap();
        Self { locks }
    }

    fn timing_lock(&self) -> fs::File {
        let files = fs::read_dir(&self.locks).unwrap().flatten();
        let mut paths = files.map(|file| file.path());
        // The other locks have a further extension.
        let is_timing_lock = |path: &PathBuf| path.with_extension("").extension().is_none();
        let path = paths.find(is_timing_lock).unwrap().with_extension("lock");
        fs::File::open(path).unwrap()
    }

    /// The lock files whose names have `part` in them.
    fn locks_named(&self, part: &str) -> Vec<fs::File> {
        let files = fs::read_dir(&self.locks).unwrap().flatten();
        let named = files.filter(|file| file.file_name().to_string_lossy().contains(part));
        Vec::from_iter(named.map(|file| fs::File::open(file.path()).unwrap()))
    }

    fn user(&self, place: Place) -> User<'_> {
        User {
            machine: self,
            place,
            scratch: TempDir::new().unwrap(),
        }
    }
}

impl User<'_> {
    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.place.command(args);
        command.env("HONE_LOCKS", self.machine.locks.path());
        command.env("TMPDIR", self.scratch.path());
        command
    }

    fn run(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args))
    }

    fn start_manual_run(&self) {
        let flags = ["--agent", "manual", "--go-on", "--no-counters"];
        self.run(&[&["run", "."], &flags[..]].concat()).exits(0);
    }

    /// Each judge server has one folder.
    fn judges(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.scratch).unwrap().flatten();
        entries.map(|entry| entry.path()).collect()
    }
}

fn find_file(folder: &Path, name: &str) -> Option<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).find_map(|path| {
        if path.ends_with(name) {
            return Some(path);
        }
        find_file(&path, name)
    })
}

fn a_check_waits_while_another_measures() {
    let machine = Machine::new();
    let user = machine.user(softplus_task(CPU, &softplus(CPU, HONEST)));
    user.run(&["check", "."]).exits(0);
    let lock = machine.timing_lock();
    lock.lock().unwrap();

    let mut check = Running::start(&mut user.command(&["check", "."]));
    // Linux lists each process that waits for a lock with an arrow, and the file by its inode.
    let inode = std::os::unix::fs::MetadataExt::ino(&lock.metadata().unwrap());
    until("a waiter", || {
        assert!(!check.has_ended(), "it ran while the lock was held");
        let listing = fs::read_to_string("/proc/locks").unwrap();
        let is_waiter = |line: &str| line.contains("->") && line.contains(&format!(":{inode} "));
        listing.lines().any(is_waiter)
    });
    drop(lock);
    check.output().exits(0);
}

fn a_check_waits_until_there_is_memory_for_it() {
    let machine = Machine::new();
    let user = machine.user(softplus_task(CPU, &softplus(CPU, HONEST)));
    user.run(&["check", "."]).exits(0);
    let shares = machine.locks_named(".share.");
    for share in &shares {
        share.lock().unwrap();
    }
    let queue = &machine.locks_named(".memory.queue")[0];
    let mut check = Running::start(&mut user.command(&["check", "."]));
    until("a waiter", || {
        assert!(!check.has_ended(), "it ran with no memory");
        let is_empty = queue.try_lock_shared().is_ok();
        queue.unlock().unwrap();
        !is_empty
    });
    drop(shares);
    check.output().exits(0);
}

fn a_race_does_not_wait_for_anothers_build(target: Target) {
    let machine = Machine::new();
    let [builder, racer] = [(); 2].map(|()| machine.user(slow_task(target)));
    let endless_build = "# hone: entry = kernel\nimport pathlib, time\n\
                         (pathlib.Path.home() / 'building').touch()\ntime.sleep(1000)\n\
                         def kernel(x): return x\n";
    builder.place.write("endless.py", endless_build);
    let mut build = Running::start(&mut builder.command(&["check", ".", "endless.py"]));
    until("the build", || {
        assert!(!build.has_ended(), "it did not get as far as its build");
        find_file(builder.scratch.path(), "building").is_some()
    });

    let fast = format!("fast.{}", target.extension);
    racer.place.write(&fast, softplus(target, HONEST));
    let race = Running::start(&mut racer.command(&["check", ".", &fast, "--quick", "--json"]));
    assert_eq!(race.output().exits(0).json()["speed"], "faster");
    assert!(!build.has_ended());
}

fn an_autotuner_has_the_device_to_itself_until_it_has_measured(target: Target) {
    let machine = Machine::new();
    let user = machine.user(slow_task(target));
    let tuning = "\
# hone: entry = kernel
import pathlib, time, torch
def measure(marker):
    marker.touch()
    while marker.exists(): time.sleep(0.01)
def kernel(x):
    for name in ['tuning', 'tuning again']:
        try:
            event = torch.cuda.Event(enable_timing=True)
            measure(pathlib.Path.home() / name)
            del event
        except RuntimeError:  # There is no GPU, and the traceback stands in for the event.
            measure(pathlib.Path.home() / name)
        measure(pathlib.Path.home() / 'compiling')
";
    user.place.write("tuning.py", tuning);
    let mut check = Running::start(&mut user.command(&["check", ".", "tuning.py", "--quick"]));
    for step in ["tuning", "compiling", "tuning again"] {
        let marker = || find_file(user.scratch.path(), step);
        until(step, || {
            assert!(!check.has_ended(), "it did not get as far as {step}");
            marker().is_some()
        });
        let is_shared = || machine.timing_lock().try_lock_shared().is_ok();
        if step == "compiling" {
            until("the end of its turn", is_shared);
        } else {
            assert!(!is_shared());
        }
        fs::remove_file(marker().unwrap()).unwrap();
    }
}

fn a_timeout_beside_others_is_tried_again_alone(target: Target) {
    let machine = Machine::new();
    let [idle, hanging] = [(); 2].map(|()| machine.user(slow_task(target)));
    idle.start_manual_run();
    let has_workers = || cluster::works_in(idle.scratch.path());
    assert!(has_workers());

    let file = format!("edit.{}", target.extension);
    let hang = softplus(target, "while (((volatile float *)x)[i] > -1) {}");
    hanging.place.write(&file, hang);
    let check = hanging.run(&["check", ".", &file, "--quick", "--timeout", "1", "--json"]);
    assert_eq!(check.exits(1).json()["verdict"], "timed_out");
    assert!(!has_workers(), "the idle run has kept its memory");

    let judges = idle.judges();
    idle.place.write(&file, softplus(target, HONEST));
    let submit = idle.run(&["submit", "last", &file, "-m", "Wait less.", "--json"]);
    assert_eq!(submit.exits(0).json()["promoted"], true);
    assert_eq!(idle.judges(), judges);
}

fn a_runs_judge_is_kept_until_the_run_ends() {
    let machine = Machine::new();
    let user = machine.user(softplus_task(CPU, &softplus(CPU, &delayed("3000"))));
    user.start_manual_run();
    let judges = user.judges();
    assert_eq!(judges.len(), 1);

    user.run(&["next"]).exits(0);
    for steps in ["300", "0"] {
        user.place.write("edit.c", softplus(CPU, &delayed(steps)));
        let submit = user.run(&["submit", "last", "edit.c", "-m", "Wait less.", "--json"]);
        assert_eq!(submit.exits(0).json()["promoted"], true);
        assert_eq!(user.judges(), judges);
    }
    user.run(&["finish"]).exits(0);
    until("the judge's end", || user.judges().is_empty());
}

fn a_judge_that_no_longer_suits_is_ended() {
    let machine = Machine::new();
    let user = machine.user(slow_task(CPU));
    user.start_manual_run();
    let first = user.judges();

    Output::of(user.command(&["next"]).env("CPATH", "/opt/headers")).exits(0);
    until("the first judge's end", || !first[0].exists());
    assert_eq!(user.judges().len(), 1);

    Output::of(user.command(&["next"]).env("HONE_KEEP_WARM", "off")).exits(0);
    until("the end of both judges", || user.judges().is_empty());

    user.run(&["next"]).exits(0);
    fs::remove_dir_all(user.place.path("ledgers")).unwrap();
    until("the last judge's end", || user.judges().is_empty());
}

fn a_kept_judge_sees_an_edited_header() {
    let machine = Machine::new();
    let user = machine.user(slow_task(CPU));
    let task = user.place.read("task.toml");
    let body = format!("{HONEST} y[i] *= SCALE;");
    user.place
        .write("task.toml", format!("include = [\"headers\"]\n{task}"))
        .write("headers/scale.h", "#define SCALE 1\n")
        .write("edit.c", softplus_with(CPU, "#include <scale.h>", &body));
    user.start_manual_run();
    let check = ["submit", "last", "edit.c", "--check"];
    user.run(&check).exits(0);
    user.place.write("headers/scale.h", "#define SCALE 20\n");
    user.run(&check).exits(1);
}

fn a_kept_judge_holds_none_of_its_callers_files() {
    let machine = Machine::new();
    let user = machine.user(slow_task(CPU));
    let file = fs::File::create(user.place.path("callers.lock")).unwrap();
    let hone = user.command(&["run", ".", "--agent", "manual"]);
    let mut under_lock = Command::new("flock");
    under_lock.current_dir(user.place.path(""));
    under_lock.arg("callers.lock").arg(hone.get_program());
    under_lock.args(hone.get_args());
    under_lock.envs(
        hone.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    Output::of(&mut under_lock).exits(0);
    assert_eq!(user.judges().len(), 1);
    file.try_lock().unwrap();
}
