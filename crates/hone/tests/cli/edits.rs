//! No edit in a working folder is ever lost.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::cluster::signal;
use crate::support::kernels::{HONEST, delayed, slow_task, softplus, softplus_task};
use crate::support::{CPU, Place, Running, assert_holds, until};

tests! {
    a_win_leaves_edits_as_they_are,
    what_cannot_be_read_or_was_only_committed_is_kept,
    what_an_agent_did_not_hand_in_is_kept,
}

/// A run that waits for kernels, and its kernel's file.
fn waiting() -> (Place, PathBuf) {
    let place = softplus_task(CPU, &softplus(CPU, &delayed("3000")));
    let begun = place.json(&["run", ".", "--agent", "manual"]);
    (
        place,
        Path::new(begun["repo"].as_str().unwrap()).join("kernel.c"),
    )
}

fn a_win_leaves_edits_as_they_are() {
    let (place, file) = waiting();
    let being_judged = |body: &str, attempt: u32| {
        fs::write(&file, softplus(CPU, body)).unwrap();
        let submit = Running::start(&mut place.command(&["submit", "-m", "Wait less.", "--json"]));
        until("the attempt", || {
            place.count("SELECT count(*) FROM attempts") == attempt
        });
        submit
    };
    let submit = being_judged(&delayed("300"), 1);
    fs::write(&file, "// made while it was judged").unwrap();
    assert_eq!(submit.output().exits(0).json()["promoted"], true);
    assert_eq!(
        fs::read_to_string(&file).unwrap(),
        "// made while it was judged"
    );

    let submit = being_judged(&delayed("50"), 2);
    signal("TERM", submit.id());
    submit.output().exits(130);
    let broken = softplus(CPU, "made after the interruption");
    fs::write(&file, &broken).unwrap();
    let again = place
        .run(&["submit", "-m", "Another.", "--json"])
        .exits(1)
        .json();
    assert_eq!(again["verdicts"][0]["promoted"], true);
    assert_eq!(again["verdict"], "build_failed");
    assert_eq!(fs::read_to_string(&file).unwrap(), broken);

    fs::write(&file, "// never handed in").unwrap();
    let other = place
        .write("other.c", softplus(CPU, HONEST))
        .json(&["submit", "last", "other.c", "-m", "Go."]);
    assert!(
        other["promoted"] == true && other["kept_edits"] == true,
        "{other}"
    );
    place.json(&["finish"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "// never handed in");
    fs::remove_file(&file).unwrap();
    place.json(&["next"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), softplus(CPU, HONEST));
}

fn what_cannot_be_read_or_was_only_committed_is_kept() {
    let (place, file) = waiting();
    let git = git2::Repository::open(file.parent().unwrap()).unwrap();
    fs::write(&file, "// committed").unwrap();
    let mut index = git.index().unwrap();
    index
        .add_path(Path::new("kernel.c"))
        .and_then(|()| index.write())
        .unwrap();
    let tree = git.find_tree(index.write_tree().unwrap()).unwrap();
    let who = git2::Signature::now("agent", "agent@localhost").unwrap();
    let parent = git.head().unwrap().peel_to_commit().unwrap();
    let mine = git
        .commit(Some("HEAD"), &who, &who, "mine", &tree, &[&parent])
        .unwrap();

    let unreadable = b"// \0 \xd6\xd0";
    fs::write(&file, unreadable).unwrap();
    assert_eq!(place.json(&["next"])["kept_edits"], true);
    assert_eq!(fs::read(&file).unwrap(), unreadable);
    assert_eq!(
        git.refname_to_id(&format!("refs/heads/kept/{:.8}", mine.to_string()))
            .unwrap(),
        mine
    );
}

fn what_an_agent_did_not_hand_in_is_kept() {
    let place = slow_task(CPU);
    let agent = "echo '// half done' > kernel.c; echo why > notes.txt; exit 1";
    let failed = place
        .run(&["run", ".", "--command", agent, "--json"])
        .exits(3);
    assert_holds(&failed.stderr, "did not hand in are kept in");
    let rounds =
        fs::read_dir(Path::new(failed.json()["repo"].as_str().unwrap()).join(".edits")).unwrap();
    let kept = rounds
        .flatten()
        .map(|round| round.path())
        .find(|path| path.is_dir())
        .unwrap();
    assert_eq!(
        fs::read_to_string(kept.join("kernel.c")).unwrap(),
        "// half done\n"
    );
    assert_eq!(fs::read_to_string(kept.join("notes.txt")).unwrap(), "why\n");
}
